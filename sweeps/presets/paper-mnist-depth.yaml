name: paper-mnist-depth
description: "Figure 4 and Table 2: S-ResNet and ResNet against depth, on MNIST."
dataset: mnist
method: grid
parameters:
  arch: [sresnet, resnet]
  depth: [10, 15, 36, 54]
  p_s: [0.2, 0.8]  # Both readings of the paper's 0.8.
  pools: early
  block: pre_activation
  lr: 2e-3
  epochs: 2
  label_smoothing: 0
seeds: 5
validation: 0
keep_models: 0
