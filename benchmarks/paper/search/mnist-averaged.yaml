name: search-mnist-averaged
description: The recipe of paper-mnist-best, chosen on validation data alone.
dataset: mnist
method: auto
run_cap: 10
early_terminate: none  # The first epoch is mostly warm-up.
metric: val_error
confirm: {top: 2, seeds: 2, winner_seeds: 0}
seed: 2
validation: 0.2
keep_models: 0
parameters:
  depth: 54
  pools: early
  eval_shortcuts: expected
  schedule: [one_cycle, constant]
  weight_averaging: {min: 0.0, max: 0.5}
  p_s: {min: 0.5, max: 1.0}
  p_h: {min: 0.1, max: 0.6}
  lr: {distribution: log_uniform_values, min: 1e-3, max: 1e-2}
  weight_decay: {distribution: log_uniform_values, min: 1e-2, max: 0.5}
  epochs: 3
