# Searches with 2 epochs, and trains the best two for 12 on fresh seeds, and then the winner again.
program: train.py
method: random
metric: val_loss
parameters:
  lr: {distribution: log_uniform_values, min: 1e-3, max: 0.3}
  epochs: 2
run_cap: 5
confirm: {top: 2, seeds: 2, winner_seeds: 2, set: {epochs: 12}}
