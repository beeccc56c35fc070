name: quickstart
description: Depth against p_s on 8×8 digits, with ResNet as the baseline. Needs no download.
dataset: digits
method: grid
parameters:
  arch: [sresnet, resnet]
  depth: [8, 11, 14]
  p_s: [0.2, 0.6, 1.0]
  lr: 0.01
  epochs: 5
seeds: 3
