"""Searches replayed on public tables of recorded training runs, ours beside other libraries'."""
