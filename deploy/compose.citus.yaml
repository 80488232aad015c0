# The service on Citus: a coordinator and two workers. README.md has the first steps.
name: spanreplay-citus

x-store: &store
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    SPANREPLAY_STORE: postgresql://spanreplay@coordinator/spanreplay
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?put one in deploy/.env}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  image: &citus citusdata/citus:13.2.0
  environment:
    POSTGRES_USER: spanreplay
    POSTGRES_PASSWORD: *password
    PGPASSWORD: *password # for the nodes' connections to each other
  healthcheck:
    # Over TCP: the server that sets up a new volume listens only on its socket.
    test: [CMD, pg_isready, --host=127.0.0.1, --username=spanreplay]
    interval: 2s
    start_period: 1m
  restart: unless-stopped
  shm_size: 256mb

services:
  spanreplay:
    <<: *store
    ports:
      - ${PUBLISH_ON:-127.0.0.1}:4317:4317
      - ${PUBLISH_ON:-127.0.0.1}:4318:4318
    depends_on:
      distribute:
        condition: service_completed_successfully
    restart: unless-stopped
    stop_grace_period: 30s

  # These two run at every start, and change nothing after the first.
  distribute:
    <<: *store
    command: [db, distribute]
    healthcheck:
      disable: true
    depends_on:
      join:
        condition: service_completed_successfully

  join:
    image: *citus
    environment:
      PGPASSWORD: *password
    entrypoint: [psql, --host=coordinator, --username=spanreplay, --set=ON_ERROR_STOP=1]
    command:
      - --command=SELECT citus_set_coordinator_host('coordinator', 5432)
      - --command=SELECT citus_add_node('worker-1', 5432)
      - --command=SELECT citus_add_node('worker-2', 5432)
    healthcheck:
      disable: true
    depends_on:
      coordinator: &healthy
        condition: service_healthy
      worker-1: *healthy
      worker-2: *healthy

  coordinator:
    <<: *node
    volumes: ["coordinator:/var/lib/postgresql/data"]

  worker-1:
    <<: *node
    volumes: ["worker-1:/var/lib/postgresql/data"]

  worker-2:
    <<: *node
    volumes: ["worker-2:/var/lib/postgresql/data"]

volumes:
  coordinator:
  worker-1:
  worker-2:
