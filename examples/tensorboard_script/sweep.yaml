program: train.py
command: ["${env}", "${interpreter}", "${program}", "${args}", "--seed=${seed}"]
method: random
run_cap: 6
metric: {name: Loss/val, goal: minimize, summary: best}
early_terminate: {type: hyperband, min_iter: 2, max_iter: 6}
parameters:
  lr: {distribution: log_uniform_values, min: 0.01, max: 10}
