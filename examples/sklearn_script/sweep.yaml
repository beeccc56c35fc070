# depthsweep run examples/sklearn_script/sweep.yaml
name: forest-depth
program: train.py
command: ["${interpreter}", "${program}", "${args_json}", "${seed}"]
metric: {name: val_error, goal: minimize}
parameters:
  max_depth: [2, 4, 8]
  n_estimators: 30
seeds: 3
