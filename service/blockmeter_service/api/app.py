"""Puts the routers together."""

from http import HTTPMethod
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from blockmeter_service.api import exports, jobs, monitoring, results
from blockmeter_service.api.auth import require_token
from blockmeter_service.api.context import Service
from blockmeter_service.api.problems import DOCUMENTED, answer_problems

# FastAPI's own two routes would stand outside the token check.
reference = APIRouter(include_in_schema=False)


@reference.get("/openapi.json")
def openapi(request: Request) -> Any:
    return request.app.openapi()


@reference.get("/docs")
def docs() -> HTMLResponse:
    return get_swagger_ui_html(openapi_url="/openapi.json", title="blockmeter API")


def make_app(service: Service) -> FastAPI:
    app = FastAPI(title="blockmeter", version="1", summary="Measures x86-64 basic blocks", openapi_url=None)
    app.state.service = service
    for router in (jobs.router, results.router, exports.router, monitoring.router, reference):
        app.include_router(router, dependencies=[Depends(require_token)], responses=DOCUMENTED)
    app.include_router(monitoring.open_router)
    answer_problems(app)
    app.add_middleware(_Answers, service)
    return app


class _Answers:
    """Counts answers, and keeps a browser from taking users' text in one for a page."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._requests = service.requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def observe(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
                method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
                self._requests[method, getattr(scope.get("route"), "path", "other"), message["status"]] += 1
            await send(message)

        await self._app(scope, receive, observe)
