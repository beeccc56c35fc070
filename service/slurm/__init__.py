"""What a sweep needs of Slurm, and how a login node talks to a job. None of it knows the ledger."""
