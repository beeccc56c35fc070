# One more machine for a stack that runs with docker/multi-node.yml. Its settings go in docker/.env.
name: depthsweep-worker

services:
  worker:
    image: ${COMPOSE_PROJECT_NAME}:local
    pull_policy: never
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        PYTHON_IMAGE: ${DEPTHSWEEP_PYTHON_IMAGE:-python:3.11-slim-bookworm}
        TORCH_INDEX: ${DEPTHSWEEP_TORCH_BUILD:+https://download.pytorch.org/whl/${DEPTHSWEEP_TORCH_BUILD}}
    command: [start-worker, --ready-file=/tmp/ready]
    user: ${DEPTHSWEEP_ALLOW_CODE:+root}
    init: true
    restart: unless-stopped
    cap_drop: [ALL]
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID, SYS_PTRACE]
    security_opt: ["no-new-privileges:true"]
    logging: {driver: local}
    network_mode: host
    shm_size: 16gb
    ulimits: {nofile: 16384}
    stop_grace_period: 168h # A job that cannot resume runs to its end.
    environment:
      DEPTHSWEEP_RAY_ADDRESS: ${DEPTHSWEEP_HEAD_IP:?set it to the address of the machine that runs the stack}:6379
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to the token of the Ray head}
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
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_DEFAULT_REGION:
    volumes: ["${DEPTHSWEEP_STORAGE_DIR:-storage}:/storage", environments:/cache/environments]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    healthcheck:
      test: [CMD, test, -e, /tmp/ready]
      interval: 5s
      retries: 5
      start_period: 5m

volumes:
  storage: # Stays empty. It is mounted when the storage is on S3.
  environments:
