# Population-based training, which finds a schedule for the rate.
program: train.py
method: pbt
pbt: {population: 4, every: 2}
metric: val_loss
parameters:
  lr: {distribution: log_uniform_values, min: 1e-3, max: 0.3}
  epochs: 8
