"""The service's settings, and the form of its log."""
