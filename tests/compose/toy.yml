# Installs the tests' toy trainer.
services:
  api: &toy
    environment: {PYTHONPATH: /toy}
    volumes: [./tests/support/toy:/toy:ro]
  worker: *toy
