# Leaves the sampler and the early stopping to depthsweep, and ends once nothing improves.
program: train.py
method: auto
metric: val_loss
parameters:
  lr: {distribution: log_uniform_values, min: 1e-3, max: 0.3}
  terms: {min: 2, max: 12}
run_cap: 40
patience: 8
