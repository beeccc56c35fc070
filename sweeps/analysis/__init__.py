"""What a sweep's trials show: plain functions over the ledger's records."""
