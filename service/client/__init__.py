"""The Python client of the HTTP API."""

from depthsweep.service.client.http import ApiError, Client

__all__ = ["ApiError", "Client"]
