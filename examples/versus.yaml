# Two optimisers, each with its own equal searches: depthsweep run examples/versus.yaml
name: sgd-or-adamw
dataset: digits
method: random
run_cap: 6                      # trials in each search
versus: {parameter: optimizer, repeats: 5}
confirm: {seeds: 2}             # fresh seeds for each search's winner
parameters:
  optimizer: [sgd, adamw]
  lr: {distribution: log_uniform_values, min: 1e-3, max: 0.3}
  depth: 8
  epochs: 3
