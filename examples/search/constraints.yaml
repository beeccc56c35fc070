# The best model of at most five weights.
program: train.py
method: auto
metric: val_loss
constraints: {model_size: {max: 5}}
parameters:
  lr: {distribution: log_uniform_values, min: 1e-3, max: 0.3}
  terms: {min: 1, max: 12}
run_cap: 12
