name: paper-usps-versus
description: "Table 1: S-ResNet-54 against ResNet-54 on USPS, each tuned equally, optimiser included."
dataset: usps
method: auto
early_terminate: auto
run_cap: 12
versus: {parameter: arch, repeats: 12, margin: 0.2}
confirm: {seeds: 2, set: {epochs: 15}}
parameters:
  arch: [sresnet, resnet]
  depth: 54
  optimizer: [adamw, sgd]  # Both on one schedule, so that early stopping compares like with like.
  lr: {distribution: log_uniform_values, min: 1e-3, max: 0.3}
  weight_decay: {distribution: log_uniform_values, min: 1e-5, max: 0.1}
  p_h: {min: 0.1, max: 0.7}
  block: [post_activation, pre_activation]
  p_s: {min: 0.2, max: 1.0}
  eval_shortcuts: [all, expected]
  epochs: 9
  label_smoothing: 0
  pools: early
exclude:  # Each optimiser has its own half of these two ranges.
  - {optimizer: adamw, lr: {min: 0.02}}
  - {optimizer: sgd, lr: {max: 0.02}}
  - {optimizer: adamw, weight_decay: {max: 1e-3}}
  - {optimizer: sgd, weight_decay: {min: 1e-3}}
seed: 1
validation: 0.2
keep_models: 0
