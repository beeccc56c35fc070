# A W&B sweep file, as it stands: depthsweep run examples/pytorch_script/sweep.yaml
program: train.py
method: bayes
metric:
  name: val_accuracy
  goal: maximize
parameters:
  lr:
    distribution: log_uniform_values
    min: 1e-3
    max: 1e-1
  hidden:
    values: [16, 64]
  epochs:
    value: 8
early_terminate:
  type: hyperband
  min_iter: 2
run_cap: 4
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - ${args}
