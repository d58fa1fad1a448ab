"""The Python client of the Berth scheduler."""

from berth import v1
from berth._async import AsyncClient
from berth._calls import Error
from berth._requests import pod_set
from berth._sync import Client

__all__ = ["AsyncClient", "Client", "Error", "pod_set", "v1"]
