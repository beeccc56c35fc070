name: search-usps-best
description: The recipe of paper-usps-best.
dataset: usps
method: auto
run_cap: 40
metric: val_loss  # Good networks miss about six validation images, which is too few to rank them.
seeds: {min: 2, max: 4}
confirm: {seeds: 2}
validation: 0.2
keep_models: 0
parameters:
  depth: 54
  width: [24, 32, 48]
  kernel: [2, 3]
  block: [post_activation, pre_activation]
  eval_shortcuts: expected
  p_s: {min: 0.2, max: 1.0}
  p_h: {min: 0.1, max: 0.7}
  lr: {distribution: log_uniform_values, min: 1e-3, max: 1e-2}
  weight_decay: {distribution: log_uniform_values, min: 1e-2, max: 1.0}
  batch_size: 128
  epochs: 30
