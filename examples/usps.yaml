name: usps-depth
dataset: usps
method: grid
parameters:
  arch: [sresnet, resnet]
  depth: [8, 14]
  p_s: [0.2, 0.8]
  epochs: 10
seeds: 3
