# pip install examples/own_sampler, and then: depthsweep run examples/own_sampler/sweep.yaml
dataset: digits
sampler: nearby
parameters:
  lr: {distribution: log_uniform_values, min: 1e-4, max: 1e-1}
  depth: 8
  epochs: 1
run_cap: 7
