program: train.py
metric: val_loss
margin: 0.02
variants:
  full: {}
  no_intercept: {set: {intercept: 0}}
  no_decay: {set: {decay: 0}}
  no_clipping: {set: {clip: 1000}}
