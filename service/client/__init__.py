"""The Python client of the HTTP API."""

from depthsweep.service.client.connection import ApiError
from depthsweep.service.client.http import Client

__all__ = ["ApiError", "Client"]
