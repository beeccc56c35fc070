name: search-mnist-best
description: The recipe of paper-mnist-best.
dataset: mnist
method: auto
run_cap: 16
metric: val_loss
validation: 0.2
keep_models: 0
parameters:
  depth: 54
  width: [24, 32, 48]
  pools: early
  eval_shortcuts: expected
  p_s: {min: 0.2, max: 1.0}
  p_h: {min: 0.1, max: 0.7}
  lr: {distribution: log_uniform_values, min: 1e-3, max: 1e-2}
  weight_decay: {distribution: log_uniform_values, min: 1e-2, max: 1.0}
  batch_size: 256
  epochs: 9
