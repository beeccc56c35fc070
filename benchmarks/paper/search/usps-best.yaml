name: search-usps-best
description: The recipe of paper-usps-best.
dataset: usps
method: auto
run_cap: 10
early_terminate: none  # The first epochs are warm-up, and favour a low learning rate.
metric: val_loss  # Good networks miss about six validation images, which is too few to rank them.
validation: 0.2
keep_models: 0
try_first:
  - {lr: 5e-3, weight_decay: 0, p_s: 0.8, p_h: 0.4}
parameters:
  depth: 54
  width: 24
  kernel: 3
  eval_shortcuts: expected
  p_s: {min: 0.2, max: 1.0}
  p_h: {min: 0.1, max: 0.7}
  lr: {distribution: log_uniform_values, min: 1e-3, max: 1e-2}
  weight_decay: {distribution: log_uniform_values, min: 1e-2, max: 1.0}
  epochs: 6
