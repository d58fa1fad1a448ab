# Two replicas, Postgres and a collector, for trying Berth on one machine: docker compose up --build
# Nobody is authenticated, so ports are published on loopback only.
name: berth

x-replica: &replica
  build:
    context: .
    dockerfile: deploy/Dockerfile
  environment:
    BERTH_DATABASE_URL: postgres://berth:${POSTGRES_PASSWORD:-berth}@postgres/berth
    BERTH_LISTEN: 0.0.0.0:7420
    BERTH_HTTP_LISTEN: 0.0.0.0:7421
    BERTH_LOG_FORMAT: json
    OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4317
  depends_on:
    postgres:
      condition: service_healthy
    collector:
      condition: service_started
  healthcheck:
    test: [CMD, berth, get, clusters]
    interval: 5s
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped

services:
  berth-1:
    <<: *replica
    command: [serve, --allow-unauthenticated, "--advertise-address=berth-1:7420"]
    ports: ["127.0.0.1:7420:7420", "127.0.0.1:7421:7421"]

  berth-2:
    <<: *replica
    command: [serve, --allow-unauthenticated, "--advertise-address=berth-2:7420"]
    ports: ["127.0.0.1:7430:7420", "127.0.0.1:7431:7421"]

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: berth
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-berth}
    healthcheck:
      # Over TCP: while the image sets a new database up, it answers on its socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=berth]
      interval: 2s
      retries: 30
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped

  collector:
    image: otel/opentelemetry-collector:0.120.0
    command: [--config=/etc/collector.yaml]
    volumes: ["./deploy/collector.yaml:/etc/collector.yaml:ro"]
    restart: unless-stopped

volumes:
  postgres:
