name: paper-mnist-best
description: "Our best recipe for the 54-layer S-ResNet on MNIST, with no augmentation."
dataset: mnist
method: grid
parameters:
  depth: 54
  pools: early
  eval_shortcuts: expected
  p_s: 0.525
  p_h: 0.125
  lr: 1.31e-3
  schedule: constant
  weight_decay: 0.0286
  weight_averaging: 0.261
  label_smoothing: 0.1
  epochs: 10
seeds: 4
seed: 3  # The search had others.
validation: 0
