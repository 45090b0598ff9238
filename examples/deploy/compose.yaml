# GATEWAY_API_KEY=... POSTGRES_PASSWORD=... docker compose -f examples/deploy/compose.yaml up
name: gateway

services:
  gateway:
    build:
      context: ../..
      dockerfile: examples/deploy/Dockerfile
    ports:
      - 127.0.0.1:8088:8088
    environment:
      GATEWAY_STORE: postgresql://gateway@postgres/gateway
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
      GATEWAY_API_KEY: ${GATEWAY_API_KEY:?choose the operator's key}
      GATEWAY_DRAIN: "25"
    # The drain, and 20 seconds for the last commits. Docker's own default of 10 would cut the drain short.
    stop_grace_period: 45s
    volumes:
      # The folder, since a mounted file does not follow an editor that replaces it.
      - .:/etc/gateway:ro
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: gateway
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    volumes:
      - store:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, gateway]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  store:
