"""`versus`: the values of one parameter are tuned equally, and then compared."""
