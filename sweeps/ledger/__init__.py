"""The ledger: the one record of sweeps, trials and epochs, in SQLite or PostgreSQL."""
