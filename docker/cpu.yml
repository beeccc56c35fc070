# An override for a machine with no GPU, over docker-compose.yml or docker/worker.yml.
services:
  worker:
    build:
      args:
        TORCH_INDEX: https://download.pytorch.org/whl/cpu
    deploy:
      resources: !reset {}
