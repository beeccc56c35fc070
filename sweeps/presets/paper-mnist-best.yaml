name: paper-mnist-best
description: "Our best recipe for the 54-layer S-ResNet on MNIST, with no augmentation."
dataset: mnist
method: grid
parameters:
  depth: 54
  pools: early
  eval_shortcuts: expected
  lr: 5e-3
  weight_decay: 0.1
  label_smoothing: 0.1
  epochs: 5
seeds: 4
validation: 0
