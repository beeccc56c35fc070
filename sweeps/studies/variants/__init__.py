"""`variants`: ablations and named alternatives, each compared with the first."""
