program: train.py
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - ${args}
  - --seed=${seed}
  - --output_dir=outputs
  - --num_train_epochs=4
  - --per_device_train_batch_size=32
  - --eval_strategy=epoch
  - --save_strategy=no
  - --logging_steps=5
method: random
run_cap: 6
metric: {name: eval_loss, goal: minimize}
early_terminate: {type: hyperband, min_iter: 2, max_iter: 4}
parameters:
  learning_rate: {distribution: log_uniform_values, min: 1e-4, max: 3e-2}
