# A team's control, with Postgres and Temporal. Run `deploy/make-env` once, then
# `docker compose up -d`. See docs/team.md.
name: placet

x-temporal-tools: &temporal-tools
  image: temporalio/admin-tools:1.30.1
  entrypoint: [/bin/sh, /deploy/temporal-setup.sh]
  volumes:
    - ./deploy/temporal-setup.sh:/deploy/temporal-setup.sh:ro
  networks: [backend]
  restart: on-failure:5

services:
  postgres:
    image: postgres:17.6-bookworm
    command: [postgres, -c, max_connections=250] # each of Temporal's services keeps its own pools
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-env}
      PLACET_OWNER_PASSWORD: ${PLACET_OWNER_PASSWORD:?run deploy/make-env}
      PLACET_APP_PASSWORD: ${PLACET_APP_PASSWORD:?run deploy/make-env}
      TEMPORAL_PASSWORD: ${TEMPORAL_PASSWORD:?run deploy/make-env}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/postgres-roles.sql:/docker-entrypoint-initdb.d/roles.sql:ro
    networks: [backend]
    healthcheck:
      # Over TCP, which stays closed until the roles exist.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]
      interval: 5s
      retries: 24
    restart: unless-stopped

  temporal-schema:
    <<: *temporal-tools
    command: [schema]
    environment:
      SQL_PASSWORD: ${TEMPORAL_PASSWORD:?run deploy/make-env}
    depends_on:
      postgres: { condition: service_healthy }

  temporal:
    image: temporalio/server:1.30.1
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: ${TEMPORAL_PASSWORD:?run deploy/make-env}
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/placet.yaml
      TEMPORAL_VERSION_CHECK_DISABLED: "1"
    volumes:
      - ./deploy/temporal.yaml:/etc/temporal/placet.yaml:ro
    networks: [backend] # it asks for no key, so it is never published
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 5s
      retries: 24
    depends_on:
      temporal-schema: { condition: service_completed_successfully }
    restart: unless-stopped

  temporal-namespace:
    <<: *temporal-tools
    command: [namespace]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    depends_on:
      temporal: { condition: service_healthy }

  control:
    build: .
    environment:
      PLACET_DATABASE_URL: postgresql://placet_app:${PLACET_APP_PASSWORD:?run deploy/make-env}@postgres:5432/placet
      PLACET_OWNER_DATABASE_URL: postgresql://placet_owner:${PLACET_OWNER_PASSWORD:?run deploy/make-env}@postgres:5432/placet
      PLACET_TEMPORAL_ADDRESS: temporal:7233
      PLACET_TEMPORAL_NAMESPACE: placet
    env_file:
      - { path: deploy/.env, required: false } # providers' keys, PLACET_PUBLIC_URL, OTEL_*
    volumes:
      - home:/var/lib/placet
      - cache:/var/cache/placet
      - ./deploy/control:/etc/placet:ro
    ports:
      - "7443:7443" # agents: TLS, and enrolled hosts only
      - "127.0.0.1:8080:8080" # the API and the console, in clear text: for a TLS proxy on this machine
    networks: [backend, outside]
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 11m # the drain lasts up to jobs.timeout
    healthcheck:
      # Not `placet status`, which also exits 1 for problems that do not stop the server.
      test:
        - CMD
        - python
        - -c
        - |
          import http.client, sys
          connection = http.client.HTTPConnection("127.0.0.1", 8080)
          connection.request("GET", "/readyz")
          sys.exit(connection.getresponse().status != 200)
      interval: 30s
      timeout: 20s
      start_period: 60s
    depends_on:
      postgres: { condition: service_healthy }
      temporal-namespace: { condition: service_completed_successfully }
    restart: unless-stopped

  collector:
    profiles: [telemetry]
    image: otel/opentelemetry-collector:0.136.0 # it holds no program that could check its health
    volumes:
      - ./deploy/collector.yaml:/etc/otelcol/config.yaml:ro
    networks: [outside]
    restart: unless-stopped

networks:
  backend: { internal: true }
  outside: {}

volumes:
  postgres: {}
  home: {}
  cache: {}
