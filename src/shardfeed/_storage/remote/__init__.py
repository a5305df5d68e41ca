"""Object stores and web servers as `Store`s, through fsspec, and a local cache for their files."""

from .cached import with_cache
from .urls import remote_store

__all__ = ["remote_store", "with_cache"]
