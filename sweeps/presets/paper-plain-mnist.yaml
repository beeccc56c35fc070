name: paper-plain-mnist
description: "As Figure 1: training error of plain networks against depth, on MNIST."
dataset: mnist
method: grid
metric: train_error
parameters:
  arch: plain
  depth: [6, 10, 20, 30, 54]
  init: [uniform, he]
  width: 8
  pools: early
  lr: 1e-3
  epochs: 1
  p_h: 0
  label_smoothing: 0
seeds: 3
validation: 0
keep_models: 0
