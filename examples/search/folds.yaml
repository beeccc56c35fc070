# Five-fold cross-validation. One term is hopeless, which two folds show.
program: train.py
metric: val_loss
parameters:
  terms: [8, 1, 6]
folds: 5
early_terminate: folds
