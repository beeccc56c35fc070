"""The commands that use a kept model."""

import typer

app = typer.Typer()
