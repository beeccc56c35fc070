name: search-usps-claims-sresnet
# For ResNet, add --set parameters.arch=resnet --set name=search-usps-claims-resnet.
description: The recipe of the USPS curves. Run for each arch, on the same points.
dataset: usps
method: qmc
run_cap: 12
validation: 0.2
keep_models: 0
parameters:
  arch: sresnet
  depth: 54
  pools: early
  block: [post_activation, pre_activation]
  lr: {distribution: log_uniform_values, min: 1e-3, max: 2e-2}
  batch_size: [64, 128]
  p_h: [0.4, 0.6]
  label_smoothing: 0
  epochs: 8
