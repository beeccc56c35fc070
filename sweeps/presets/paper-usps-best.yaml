name: paper-usps-best
description: "Our best recipe for the 54-layer S-ResNet on USPS, with no augmentation."
dataset: usps
method: grid
parameters:
  depth: 54
  width: 24
  kernel: 3
  eval_shortcuts: expected
  p_s: 0.8
  p_h: 0.392
  lr: 2.55e-3
  weight_decay: 0.0164
  weight_averaging: 0.0778
  label_smoothing: 0.1
  epochs: 24
seeds: 6
seed: 3  # The search had others.
validation: 0
