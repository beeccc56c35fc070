# Not run yet. About 340 core-minutes: 240 trials of 66 s, and 40 reruns of 110 s.
# The recorded searches' differences have a deviation of 0.27 points, so 10 repeats give about ± 0.2.
name: paper-usps-versus-sgd
description: "S-ResNet-54 against ResNet-54 on USPS, with the optimiser among what is tuned."
dataset: usps
method: auto
early_terminate: none  # One schedule warms up while the other is at its peak, so early epochs mislead.
run_cap: 12
versus: {parameter: arch, repeats: 10, margin: 0.2}
confirm: {seeds: 2, set: {epochs: 15}}
parameters:
  arch: [sresnet, resnet]
  depth: 54
  optimizer: [adamw, sgd]
  schedule: {expression: "'step' if optimizer == 'sgd' else 'one_cycle'"}
  batch_size: {expression: "128 if optimizer == 'sgd' else 64"}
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
seed: 1  # paper-usps-versus has 0.
validation: 0.2
keep_models: 0
