name: search-mnist-best
description: The recipe of paper-mnist-best.
dataset: mnist
method: auto
run_cap: 10
early_terminate: none  # The first epoch is mostly warm-up.
seeds: {min: 2, max: 3, top: 3}
confirm: {seeds: 2}
validation: 0.2
keep_models: 0
try_first:
  - {lr: 5e-3, weight_decay: 0.1, p_s: 0.8, p_h: 0.4}
parameters:
  depth: 54
  pools: early
  eval_shortcuts: expected
  p_s: {min: 0.5, max: 1.0}
  p_h: {min: 0.1, max: 0.6}
  lr: {distribution: log_uniform_values, min: 1e-3, max: 1e-2}
  weight_decay: {distribution: log_uniform_values, min: 1e-2, max: 0.5}
  epochs: 2
