program: train.py
metric: val_loss
