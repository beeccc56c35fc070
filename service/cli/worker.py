"""The commands that make this machine a node of a cluster."""

import typer

app = typer.Typer()
