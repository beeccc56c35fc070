"""How the cluster's resources are divided among sweeps."""
