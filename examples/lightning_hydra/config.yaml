seed: 0
model:
  width: 32
  lr: 0.001
trainer:
  max_epochs: 6
  log_every_n_steps: 8
