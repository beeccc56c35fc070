name: paper-mnist-ps
description: "Figure 4: the 54-layer S-ResNet against p_s, on MNIST."
dataset: mnist
method: grid
parameters:
  depth: 54
  p_s: [0.2, 0.4, 0.6, 0.8, 1.0]
  pools: early
  block: pre_activation
  lr: 2e-3
  epochs: 2
  label_smoothing: 0
seeds: 3
validation: 0
keep_models: 0
