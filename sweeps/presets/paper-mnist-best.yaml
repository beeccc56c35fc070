name: paper-mnist-best
description: "Our best recipe for the 54-layer S-ResNet on MNIST, with no augmentation."
dataset: mnist
method: grid
parameters:
  depth: 54
  pools: early
  eval_shortcuts: expected
  p_s: 0.934
  p_h: 0.196
  lr: 1.38e-3
  weight_decay: 0.277
  label_smoothing: 0.1
  epochs: 10
seeds: 4
seed: 1  # The search had others.
validation: 0
