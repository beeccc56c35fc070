name: paper-usps-best
description: "Our best recipe for the 54-layer S-ResNet on USPS, with no augmentation."
dataset: usps
method: grid
parameters:
  depth: 54
  width: 24
  kernel: 3
  block: pre_activation
  lr: 5e-3
  weight_decay: 0.1
  label_smoothing: 0.1
  epochs: 18
seeds: 5
validation: 0
