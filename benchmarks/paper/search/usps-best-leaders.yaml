name: search-usps-best-leaders
description: The two leaders of search-usps-best, which are one image apart, on fresh seeds.
dataset: usps
method: grid
seed: 1
seeds: 3
validation: 0.2
keep_models: 0
parameters:
  depth: 54
  width: 24
  kernel: 3
  block: [post_activation, pre_activation]
  eval_shortcuts: [all, expected]
  weight_decay: [0, 0.1]
  lr: 5e-3
  label_smoothing: 0.1
  epochs: 8
exclude:
  - {block: post_activation, eval_shortcuts: all}
  - {block: post_activation, weight_decay: 0.1}
  - {block: pre_activation, eval_shortcuts: expected}
  - {block: pre_activation, weight_decay: 0}
