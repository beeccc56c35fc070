"""The sweep spec: how it is read, what it means, and whether it can run."""
