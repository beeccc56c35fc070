# Puts docker/worker.yml's worker in a network namespace of its own, as if on another machine.
services:
  worker:
    network_mode: !reset null
    hostname: other-machine

networks:
  default: {name: depthsweep-test-outside, external: true}
