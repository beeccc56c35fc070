# Its range is too low, and it says so. Then: depthsweep steer SWEEP lr.max=0.3 --run-cap 20
program: train.py
method: qmc
metric: val_loss
parameters:
  lr: {distribution: log_uniform_values, min: 1e-4, max: 3e-3}
run_cap: 12
