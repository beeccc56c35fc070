# Each trial is two ranks: depthsweep run examples/ddp_script/sweep.yaml
name: ddp-digits
program: train.py
metric: {name: val_accuracy, goal: maximize}
resources: {processes: 2}
parameters:
  lr: [0.001, 0.01]
  epochs: 5
