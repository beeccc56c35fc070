"""Self-hosted hyperparameter sweeps that say whether a difference is real."""

__version__ = "0.1.0"
