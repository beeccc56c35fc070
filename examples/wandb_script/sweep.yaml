program: train.py
method: random
run_cap: 6
metric: {name: val/loss, goal: minimize}
early_terminate: {type: hyperband, min_iter: 2, max_iter: 6}
parameters:
  lr: {distribution: log_uniform_values, min: 1e-4, max: 1e-1}
  width: {values: [16, 64]}
