"""Networks, data sets and training loops. Needs only torch and numpy."""
