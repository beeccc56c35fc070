name: search-mnist-claims
description: The recipe of the MNIST curves, on the same points for both networks.
dataset: mnist
method: grid
validation: 0.2
keep_models: 0
parameters:
  arch: [sresnet, resnet]
  depth: 15
  pools: early
  block: [post_activation, pre_activation]
  lr: [2e-3, 5e-3]
  label_smoothing: 0
  epochs: 2
