# Adds PostgreSQL and a standby scheduler to compose.yaml:
#
#   export GANGWAY_DB_PASSWORD=...
#   docker compose -p gangway -f docker/compose.yaml -f docker/compose.standby.yaml up --build --detach
#
# For an object store, set GANGWAY_OBJECTS and the AWS variables below as well.

x-credentials: &credentials
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_REGION:
  AWS_ENDPOINT_URL:

x-shared: &shared
  <<: *credentials
  GANGWAY_ACCESS: /state/client.access
  # The database is on a network that only the schedulers share with it.
  GANGWAY_STORE: postgres://gangway@postgres/gangway?sslmode=disable
  PGPASSWORD: ${GANGWAY_DB_PASSWORD:?choose a password for the database}
  GANGWAY_OBJECTS:

services:
  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_USER: gangway
      POSTGRES_PASSWORD: ${GANGWAY_DB_PASSWORD:?choose a password for the database}
    networks: [database]
    volumes:
      - database:/var/lib/postgresql/data
    restart: unless-stopped

  scheduler:
    environment: *shared
    networks: [default, database]

  standby:
    image: ${GANGWAY_IMAGE:-gangway}
    pull_policy: never
    command:
      - gangway-scheduler
      - --state-dir=/state
      - --listen=0.0.0.0:7480
      - --advertise=standby
      - --executor-timeout=${GANGWAY_EXECUTOR_TIMEOUT:-30s}
    environment: *shared
    networks: [default, database]
    volumes:
      - standby:/state
      - work:/work
    restart: unless-stopped

  e1: {environment: *credentials}
  e2: {environment: *credentials}
  e3: {environment: *credentials}

networks:
  database: {internal: true}

volumes:
  database:
  standby:
