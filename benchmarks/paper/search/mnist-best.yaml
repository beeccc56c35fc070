name: search-mnist-best
description: The recipe of paper-mnist-best.
dataset: mnist
method: grid
validation: 0.2
keep_models: 0
parameters:
  depth: 54
  pools: early
  eval_shortcuts: [all, expected]
  weight_decay: 0.1
  block: [post_activation, pre_activation]
  lr: 5e-3
  label_smoothing: 0.1
  epochs: 1
