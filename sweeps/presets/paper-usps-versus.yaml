name: paper-usps-versus
description: "Table 1: S-ResNet-54 against ResNet-54 on USPS, each tuned equally."
dataset: usps
method: auto
early_terminate: auto
run_cap: 10
versus: {parameter: arch, repeats: 8, margin: 0.2}
confirm: {seeds: 2, set: {epochs: 15}}
parameters:
  arch: [sresnet, resnet]
  depth: 54
  lr: {distribution: log_uniform_values, min: 1e-3, max: 2e-2}
  weight_decay: {distribution: log_uniform_values, min: 1e-3, max: 0.5}
  p_h: {min: 0.1, max: 0.7}
  block: [post_activation, pre_activation]
  p_s: {min: 0.2, max: 1.0}
  batch_size: 64
  epochs: 9
  label_smoothing: 0
  pools: early
validation: 0.2
keep_models: 0
