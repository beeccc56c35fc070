# pip install ./examples/custom_network
# depthsweep run examples/custom_network/sweep.yaml
name: perceptron-layers
trainer: perceptron
dataset: digits
parameters:
  layers: [1, 2, 4]
  epochs: 5
seeds: 3
