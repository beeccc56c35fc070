"""Whether a GPU works, and whose fault it is when it does not."""
