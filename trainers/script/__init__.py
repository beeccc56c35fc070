"""Any program as a trainer: its command line, its process, and what it reports."""
