# The service on PostgreSQL. README.md has the first steps.
name: spanreplay

services:
  spanreplay:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      SPANREPLAY_STORE: postgresql://spanreplay@postgres/spanreplay
      # Apart from the URL, so that any character will do.
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?put one in deploy/.env}
    ports:
      - ${PUBLISH_ON:-127.0.0.1}:4317:4317
      - ${PUBLISH_ON:-127.0.0.1}:4318:4318
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 30s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: spanreplay
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: the server that sets up a new volume listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=spanreplay]
      interval: 2s
      start_period: 1m
    restart: unless-stopped
    shm_size: 256mb

volumes:
  postgres:
