name: paper-mnist-depth
description: "Figure 4 and Table 2: S-ResNet and ResNet against depth, on MNIST."
dataset: mnist
method: grid
parameters:
  arch: [sresnet, resnet]
  depth: [10, 15, 36, 54]
  pools: early
  block: pre_activation
  lr: 2e-3
  batch_size: 256
  epochs: 8
  label_smoothing: 0
seeds: 5
validation: 0
keep_models: 0
