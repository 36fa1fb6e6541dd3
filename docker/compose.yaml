# A scheduler and three executors:
#
#   docker compose -p gangway -f docker/compose.yaml up --build --detach
#   docker compose -p gangway -f docker/compose.yaml exec scheduler gangway run -n 6 --gang -- hostname

x-executor: &executor
  image: ${GANGWAY_IMAGE:-gangway}
  pull_policy: never
  command:
    - gangway-executor
    - --access=/access/executor.access
    - --work-dir=/home/gangway/executor
    - --listen=0.0.0.0:7481
    - --vcores=${GANGWAY_VCORES:-2}
  volumes:
    - access:/access:ro
    - work:/work
  depends_on:
    access: {condition: service_completed_successfully}
  healthcheck:
    # It opens this port when it first contacts the scheduler.
    test: [CMD, bash, -c, ": < /dev/tcp/127.0.0.1/7481"]
    interval: 2s
    retries: 15
  restart: unless-stopped
  stop_grace_period: 30s

services:
  scheduler:
    image: ${GANGWAY_IMAGE:-gangway}
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        BUILDER_IMAGE: ${BUILDER_IMAGE:-rust:1-bookworm}
        RUNTIME_IMAGE: ${RUNTIME_IMAGE:-debian:bookworm-slim}
        CARGO_PROFILE_RELEASE_OPT_LEVEL: ${GANGWAY_OPT_LEVEL:-3}
    command:
      - gangway-scheduler
      - --state-dir=/state
      - --listen=0.0.0.0:7480
      - --advertise=scheduler
      - --executor-timeout=${GANGWAY_EXECUTOR_TIMEOUT:-30s}
    environment:
      GANGWAY_ACCESS: /state/client.access
    volumes:
      - state:/state
      - work:/work
    healthcheck:
      test: [CMD, gangway, executors]
      interval: 2s
      retries: 15
    restart: unless-stopped

  # Hands executors their one file, so that tasks cannot read the CA's key or the client token.
  access:
    image: ${GANGWAY_IMAGE:-gangway}
    pull_policy: never
    command: [cp, /state/executor.access, /access/]
    volumes:
      - state:/state:ro
      - access:/access
    depends_on:
      scheduler: {condition: service_healthy}

  e1: {<<: *executor, hostname: e1}
  e2: {<<: *executor, hostname: e2}
  e3: {<<: *executor, hostname: e3}

volumes:
  state:
  access:
  work:
