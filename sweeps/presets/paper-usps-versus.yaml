name: paper-usps-versus
description: "Table 1: S-ResNet-54 against ResNet-54 on USPS, each tuned equally."
dataset: usps
method: auto
early_terminate: none
run_cap: 12
versus: {parameter: arch, repeats: 8, margin: 0.2}
confirm: {seeds: 3}
parameters:
  arch: [sresnet, resnet]
  depth: 54
  lr: {distribution: log_uniform_values, min: 1e-3, max: 2e-2}
  weight_decay: {distribution: log_uniform_values, min: 1e-3, max: 0.5}
  p_h: {min: 0.1, max: 0.7}
  block: [post_activation, pre_activation]
  p_s: {min: 0.2, max: 1.0}
  batch_size: 128
  epochs: 20
  label_smoothing: 0
validation: 0.2
keep_models: 0
