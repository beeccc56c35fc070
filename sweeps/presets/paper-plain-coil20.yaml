name: paper-plain-coil20
description: "Figure 1: training error of plain networks against depth, on COIL-20."
dataset: coil20
method: grid
metric: train_error
parameters:
  arch: plain
  depth: [6, 10, 20, 30, 54]
  init: [uniform, glorot, he]
  conv_bn: [false, true]
  pools: early
  lr: 1e-3
  epochs: 10
  p_h: 0
  label_smoothing: 0
  log_gradients: true
exclude:
  - {conv_bn: true, init: [uniform, glorot]}
seeds: 3
validation: 0
keep_models: 0
