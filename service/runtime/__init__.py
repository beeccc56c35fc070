"""The ways to run: as a server, embedded in one command, or as a node of a cluster."""
