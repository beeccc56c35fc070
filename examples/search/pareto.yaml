# Error against size: the trials that no other beats in both.
program: train.py
method: auto
metrics: [val_loss, model_size]
parameters:
  lr: {distribution: log_uniform_values, min: 1e-3, max: 0.3}
  terms: {min: 1, max: 12}
run_cap: 12
