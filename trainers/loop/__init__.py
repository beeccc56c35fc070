"""The training loop for image classifiers, on CPUs and CUDA GPUs."""
