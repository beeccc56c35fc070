"""Sweeps: their spec, ledger, search, execution, analysis and MLflow mirror."""
