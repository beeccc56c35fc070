name: paper-usps-depth
description: "Figure 3 and Table 1: S-ResNet and ResNet against depth, on USPS."
dataset: usps
method: grid
parameters:
  arch: [sresnet, resnet]
  depth: [10, 20, 36, 54]
  p_s: [0.2, 0.8]  # Both readings of the paper's 0.8.
  pools: early
  block: pre_activation
  lr: 5e-3
  epochs: 15
  label_smoothing: 0
seeds: 5
validation: 0
keep_models: 0
