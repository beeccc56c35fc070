# An override that lets other machines join. Ray's nodes call each other on ports picked at random,
# so each of them, the API's included, moves to the host's network.
x-node: &node
  network_mode: host
  environment: &environment
    DEPTHSWEEP_RAY_ADDRESS: ${DEPTHSWEEP_HEAD_IP:?set it to the address at which the other machines reach this one}:6379

services:
  head: *node

  worker: *node

  api:
    <<: *node
    command:
      - depthsweep
      - serve
      - --host=${DEPTHSWEEP_BIND:-127.0.0.1}
      - --port=${DEPTHSWEEP_PORT:-8000}
    environment:
      <<: *environment
      DEPTHSWEEP_MLFLOW_TRACKING_URI: http://${DEPTHSWEEP_BIND:-127.0.0.1}:${DEPTHSWEEP_MLFLOW_PORT:-5000}
    ports: !reset []
    healthcheck:
      test: [CMD, probe, "http://${DEPTHSWEEP_BIND:-127.0.0.1}:${DEPTHSWEEP_PORT:-8000}/readyz"]
