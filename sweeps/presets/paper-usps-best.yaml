name: paper-usps-best
description: "Our best recipe for the 54-layer S-ResNet on USPS, with no augmentation."
dataset: usps
method: grid
parameters:
  depth: 54
  width: 24
  kernel: 3
  eval_shortcuts: expected
  lr: 5e-3
  label_smoothing: 0.1
  epochs: 18
seeds: 5
validation: 0
