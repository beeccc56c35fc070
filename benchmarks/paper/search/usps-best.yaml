name: search-usps-best
description: The recipe of paper-usps-best.
dataset: usps
method: qmc
run_cap: 12
validation: 0.2
keep_models: 0
parameters:
  depth: 54
  pools: [early, even]
  block: [post_activation, pre_activation]
  width: [16, 24]
  kernel: [2, 3]
  conv_bn: [false, true]
  eval_shortcuts: [all, expected]
  weight_decay: [0, 0.1]
  lr: 5e-3
  label_smoothing: 0.1
  epochs: 8
