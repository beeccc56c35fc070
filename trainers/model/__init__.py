"""The model that a trial keeps: its files, and its use."""
