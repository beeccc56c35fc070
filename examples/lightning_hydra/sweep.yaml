program: train.py
command: ["${env}", "${interpreter}", "${program}", "${args_no_hyphens}", "seed=${seed}"]
method: random
run_cap: 6
metric: {name: val_loss, goal: minimize}
early_terminate: {type: hyperband, min_iter: 2, max_iter: 6}
parameters:
  model.lr: {distribution: log_uniform_values, min: 1e-4, max: 1e-1}
  model.width: {values: [16, 64]}
