"""`depthsweep.run`: sweeps from a Python script or a notebook."""
