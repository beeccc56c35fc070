program: train.py
method: random
run_cap: 6
metric: {name: validation-mlogloss, goal: minimize}
early_terminate: {type: hyperband, min_iter: 3, max_iter: 12}
parameters:
  eta: {distribution: log_uniform_values, min: 0.01, max: 1.0}
  max_depth: {min: 2, max: 6}
