"""The HTTP API, dashboard, command line, client and supervisor."""
