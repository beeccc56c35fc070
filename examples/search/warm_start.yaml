# Starts from earlier runs, in a file as W&B exports it, and from a baseline outside the range.
program: train.py
method: auto
metric: val_loss
warm_start: earlier_runs.csv
parameters:
  lr: {distribution: log_uniform_values, min: 1e-3, max: 0.3}
try_first: [{lr: 0.4}]
run_cap: 3
