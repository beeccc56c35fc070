name: paper-usps-best
description: "Our best recipe for the 54-layer S-ResNet on USPS, with no augmentation."
dataset: usps
method: grid
parameters:
  depth: 54
  width: 24
  kernel: 3
  eval_shortcuts: expected
  p_s: 0.64
  p_h: 0.7
  lr: 1.42e-3
  weight_decay: 0.01
  label_smoothing: 0.1
  epochs: 24
seeds: 4
seed: 1  # The search had others.
validation: 0
