name: paper-usps-sgd
description: "S-ResNet-54 against ResNet-54 on USPS, untuned, with the SGD of the first author's later work."
dataset: usps
variants:
  resnet: {set: {arch: resnet}}
  sresnet: {}
seeds: 10
margin: 0.2
parameters:
  depth: 54
  pools: early
  block: pre_activation
  optimizer: sgd
  momentum: 0.9
  lr: 0.1
  schedule: step  # Down to 0.0001.
  weight_decay: 1e-4
  batch_size: 128
  epochs: 30
  label_smoothing: 0
seed: 1
keep_models: 0
