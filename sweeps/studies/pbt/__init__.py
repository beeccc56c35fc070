"""`method: pbt`: population-based training (Jaderberg et al., 2017)."""
