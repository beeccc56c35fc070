name: sresnet-ablation
description: "S-ResNet taken apart on USPS: what its input shortcuts and its two dropouts add."
dataset: usps
variants:
  sresnet: {}
  no_input_shortcuts: {set: {arch: resnet}}
  shortcuts_never_dropped: {set: {p_s: 1}}
  no_hidden_dropout: {set: {p_h: 0}}
seeds: {min: 5, max: 20}
margin: 0.3
parameters:
  depth: 24
  epochs: 15
keep_models: 0
