"""The networks of the paper: S-ResNet, ResNet and the plain network."""
