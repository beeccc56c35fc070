"""The `data` commands."""

import typer

app = typer.Typer(help="Register, fetch and list data sets.")
