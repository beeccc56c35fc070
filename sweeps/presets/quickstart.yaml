name: quickstart
description: Depth against p_s on 8×8 digits, with ResNet as the baseline. Needs no download.
dataset: digits
method: grid
parameters:
  arch: [sresnet, resnet]
  depth: [8, 14]
  p_s: [0.2, 1.0]
  weight_decay: [0, 0.01]
  lr: 0.003
  epochs: 4
seeds: 4
