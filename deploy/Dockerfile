# From the root of the checkout: docker build -f deploy/Dockerfile -t blockmeter .
FROM python:3.13-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /src
ENV UV_PROJECT_ENVIRONMENT=/opt/blockmeter UV_NO_CACHE=1
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --all-extras --no-install-project
COPY . .
RUN uv sync --frozen --no-dev --all-extras --no-editable

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp blockmeter \
    && install -d -o blockmeter -g blockmeter -m 0700 /data
COPY --from=build /opt/blockmeter /opt/blockmeter
ENV PATH=/opt/blockmeter/bin:$PATH BLOCKMETER_DATA_DIR=/data
USER 10001:10001
EXPOSE 8642
ENTRYPOINT ["blockmeter"]
CMD ["--help"]
