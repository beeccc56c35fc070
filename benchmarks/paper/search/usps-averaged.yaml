name: search-usps-averaged
description: The recipe of paper-usps-best, chosen on validation data alone.
dataset: usps
method: auto
run_cap: 12
early_terminate: none  # The first epochs are warm-up, and favour a low learning rate.
metric: val_error  # Good networks miss about six images. val_calibrated_loss breaks their ties.
confirm: {top: 3, seeds: 2, winner_seeds: 0}
seed: 2
validation: 0.2
keep_models: 0
parameters:
  depth: 54
  width: 24
  kernel: 3
  eval_shortcuts: expected
  schedule: [one_cycle, constant]
  weight_averaging: {min: 0.0, max: 0.5}
  p_s: {min: 0.5, max: 1.0}
  p_h: {min: 0.2, max: 0.7}
  lr: {distribution: log_uniform_values, min: 1e-3, max: 1e-2}
  weight_decay: {distribution: log_uniform_values, min: 1e-2, max: 0.5}
  epochs: 8
