# A rate that follows the size, and only warm-ups that end before the training does.
program: train.py
metric: val_loss
parameters:
  terms: [4, 8]
  lr: {expression: 0.4 / terms}
  epochs: [2, 4]
  warmup: [0, 2]
require: [warmup < epochs]
