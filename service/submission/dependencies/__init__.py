"""Reads the files in which a project lists its packages, whichever tool they are for."""
