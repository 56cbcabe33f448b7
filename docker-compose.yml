# Redis, the API and pinned workers on one machine. docs/operations.md says what goes in `.env`.
name: blockmeter

x-confined: &confined
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 45s

x-blockmeter: &blockmeter
  <<: *confined
  build: {context: ., dockerfile: deploy/Dockerfile}
  depends_on:
    redis: {condition: service_healthy}

x-redis-url: &redis-url "redis://:${REDIS_PASSWORD:?set it in .env, to the output of openssl rand -hex 32}@redis:6379/0"

services:
  redis:
    <<: *confined
    image: redis:8
    user: redis
    cpuset: ${SERVICE_CPUS:-0}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env, to the output of openssl rand -hex 32}
    # The settings go in on standard input, which keeps the password out of the process list.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass $$REDISCLI_AUTH
        appendonly yes
        maxmemory 1gb
        maxmemory-policy noeviction
        END
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 5s
    volumes: ["redis:/data"]
    networks: [queue]

  api:
    <<: *blockmeter
    command: [serve, --host, 0.0.0.0, --cores, none]
    cpuset: ${SERVICE_CPUS:-0}
    environment:
      BLOCKMETER_REDIS: *redis-url
      BLOCKMETER_TOKEN: ${BLOCKMETER_TOKEN:?set it in .env, to the output of openssl rand -hex 32}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8642/healthz')"]
      interval: 30s
    ports: ["127.0.0.1:8642:8642"]
    volumes: ["jobs:/data"]
    networks: [front, queue]

  # One process for each physical core of the set. Give it more CPUs rather than replicas, which would share them.
  workers:
    <<: *blockmeter
    command: [worker]
    cpuset: ${WORKER_CPUS:?set it in .env to the CPUs that measure, such as 1-7}
    environment:
      BLOCKMETER_REDIS: *redis-url
    networks: [queue]

networks:
  front:
  queue:
    internal: true

volumes:
  jobs:
  redis:
