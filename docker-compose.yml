# The whole service on one GPU box: `docker compose up`. docs/deployment.md has the rest.
name: depthsweep

x-role: &role
  image: ${COMPOSE_PROJECT_NAME}:local
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: &logging
    driver: local

x-node: &node
  <<: *role
  shm_size: 16gb # A ceiling for Ray's object store, not a reservation.
  ulimits: {nofile: 16384} # Ray needs more than Docker's 1,024.

x-health: &health
  interval: 5s
  timeout: 15s
  retries: 5
  start_period: 5m

x-node-environment: &node-environment
  RAY_AUTH_TOKEN_PATH: /ray/token
  DEPTHSWEEP_RAY_ADDRESS: head:6379
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_DEFAULT_REGION:

services:
  # Runs once at each start. The head and the workers run users' code, and get Ray's token only.
  secrets:
    <<: *role
    command: [make-secrets]
    restart: "no"
    network_mode: none
    volumes: [secrets:/secrets, ray-token:/ray]

  # Reached through its socket alone, which serves the API on any network and the workers on none.
  postgres:
    image: ${DEPTHSWEEP_POSTGRES_IMAGE:-postgres:17-bookworm}
    restart: unless-stopped
    logging: *logging
    network_mode: none
    shm_size: 256mb
    stop_grace_period: 1m
    environment:
      POSTGRES_USER: depthsweep
      POSTGRES_PASSWORD_FILE: /secrets/database-password
      POSTGRES_INITDB_ARGS: --auth=scram-sha-256
    configs:
      - {source: mlflow-database, target: /docker-entrypoint-initdb.d/mlflow.sql}
    volumes:
      - postgres:/var/lib/postgresql/data
      - postgres-socket:/var/run/postgresql
      - secrets:/secrets:ro
    healthcheck:
      <<: *health
      # Over TCP, since the socket answers while the databases are still being made.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=depthsweep]
    depends_on:
      secrets: {condition: service_completed_successfully}

  mlflow:
    <<: *role
    command: [depthsweep, mlflow, "postgresql:///mlflow", /artifacts, --host=0.0.0.0]
    environment: &service-environment
      DEPTHSWEEP_TOKEN_FILE: /secrets/token
      PGHOST: /postgres
      PGUSER: depthsweep
      PGPASSFILE: /secrets/pgpass
      DEPTHSWEEP_DATABASE_URL: postgresql:///depthsweep # MLflow looks users' tokens up there.
    ports: ["${DEPTHSWEEP_BIND:-127.0.0.1}:${DEPTHSWEEP_MLFLOW_PORT:-5000}:5000"]
    volumes: [artifacts:/artifacts, postgres-socket:/postgres, secrets:/secrets:ro]
    healthcheck:
      <<: *health
      # MLflow's /health passes even when its database is down.
      test:
        - CMD
        - probe
        - http://mlflow:5000/api/2.0/mlflow/experiments/search?max_results=1
        - /secrets/token
    depends_on:
      postgres: {condition: service_healthy}

  head:
    <<: *node
    command: [depthsweep, head, --ready-file=/tmp/ready]
    environment: *node-environment
    volumes: [ray-token:/ray:ro]
    healthcheck: &in-cluster
      <<: *health
      test: [CMD, test, -e, /tmp/ready] # There while the head lists the node as alive.
    depends_on:
      secrets: {condition: service_completed_successfully}

  worker:
    <<: *node
    build: # The image of every role.
      context: .
      dockerfile: docker/Dockerfile
      args:
        PYTHON_IMAGE: ${DEPTHSWEEP_PYTHON_IMAGE:-python:3.11-slim-bookworm}
        TORCH_INDEX: ${DEPTHSWEEP_TORCH_BUILD:+https://download.pytorch.org/whl/${DEPTHSWEEP_TORCH_BUILD}}
    command: [start-worker, --ready-file=/tmp/ready]
    # With uploads it starts as root, only to keep these rights as user 1000. See start-worker.
    user: ${DEPTHSWEEP_ALLOW_CODE:+root}
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID, SYS_PTRACE]
    environment:
      <<: *node-environment
      DEPTHSWEEP_CPUS:
      DEPTHSWEEP_TRIAL_MEMORY_GIB:
      DEPTHSWEEP_TRIAL_DISK_GIB:
      UV_DEFAULT_INDEX:
      GLOO_SOCKET_IFNAME:
      NCCL_SOCKET_IFNAME:
      NCCL_DEBUG:
      NCCL_DEBUG_SUBSYS:
      NCCL_P2P_DISABLE:
      NCCL_P2P_LEVEL:
      NCCL_SHM_DISABLE:
      NCCL_IB_DISABLE:
      NCCL_IB_HCA:
      NCCL_IB_GID_INDEX:
    volumes:
      - ${DEPTHSWEEP_STORAGE_DIR:-storage}:/storage
      - environments:/cache/environments
      - ray-token:/ray:ro
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    healthcheck: *in-cluster
    stop_grace_period: 168h # A job that cannot resume runs to its end.
    depends_on:
      head: {condition: service_healthy}

  api:
    <<: *node
    command: [depthsweep, serve, --host=0.0.0.0]
    environment:
      <<: [*node-environment, *service-environment]
      DEPTHSWEEP_ALLOW_CODE:
      DEPTHSWEEP_TRUST_MEMBERS:
      DEPTHSWEEP_STORAGE: ${DEPTHSWEEP_STORAGE:-/storage}
      DEPTHSWEEP_MLFLOW_TRACKING_URI: http://mlflow:5000
      DEPTHSWEEP_MLFLOW_TOKEN_FILE: /secrets/token
      DEPTHSWEEP_PUBLIC_URL: ${DEPTHSWEEP_PUBLIC_URL:-http://127.0.0.1:${DEPTHSWEEP_PORT:-8000}}
      DEPTHSWEEP_MLFLOW_URL: ${DEPTHSWEEP_MLFLOW_URL:-http://{host}:${DEPTHSWEEP_MLFLOW_PORT:-5000}}
      DEPTHSWEEP_DATA_DIR: ${DEPTHSWEEP_DATA_DIR:+/data}
      DEPTHSWEEP_PROGRAMS_DIR: ${DEPTHSWEEP_PROGRAMS_DIR:+/programs}
      DEPTHSWEEP_WEBHOOK_HOSTS:
      DEPTHSWEEP_CHECKPOINT_SECONDS:
    ports: ["${DEPTHSWEEP_BIND:-127.0.0.1}:${DEPTHSWEEP_PORT:-8000}:8000"]
    volumes:
      - state:/state
      - ${DEPTHSWEEP_STORAGE_DIR:-storage}:/storage
      - postgres-socket:/postgres
      - secrets:/secrets:ro
      - ray-token:/ray:ro
      # A mount cannot be optional, so these two fall back on an empty device.
      - {type: bind, source: "${DEPTHSWEEP_DATA_DIR:-/dev/null}", target: /data, read_only: true}
      - type: bind
        source: ${DEPTHSWEEP_PROGRAMS_DIR:-/dev/null}
        target: /programs
        read_only: true
    healthcheck:
      <<: *health
      test: [CMD, probe, "http://api:8000/readyz"]
    # It waits for its jobs too. It starts last, so it stops first, while the rest is still up.
    stop_grace_period: 168h
    depends_on:
      postgres: {condition: service_healthy}
      mlflow: {condition: service_healthy}
      head: {condition: service_healthy}
      worker: {condition: service_started}

  # Not started with the rest: it dumps the databases, and packs the volumes that hold state.
  backup:
    image: ${DEPTHSWEEP_POSTGRES_IMAGE:-postgres:17-bookworm}
    profiles: [backup]
    user: root
    network_mode: none
    logging: {driver: none}
    entrypoint: [bash, /backup-volumes]
    environment: {PGHOST: /postgres, PGUSER: depthsweep, PGPASSFILE: /volumes/secrets/pgpass}
    depends_on:
      postgres: {condition: service_healthy}
    volumes:
      - ./docker/backup-volumes:/backup-volumes:ro
      - postgres-socket:/postgres
      - secrets:/volumes/secrets
      - ray-token:/volumes/ray-token
      - postgres:/volumes/postgres
      - artifacts:/volumes/artifacts
      - state:/volumes/state
      - storage:/volumes/storage

configs:
  mlflow-database:
    content: CREATE DATABASE mlflow;

volumes:
  secrets:
  ray-token:
  postgres:
  postgres-socket:
  artifacts:
  state:
  storage:
  environments:
