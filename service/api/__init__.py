"""The HTTP API. Routes are thin: they call the ledger and shape its answers."""
