"""Copies the ledger into MLflow, outside the training loop."""
