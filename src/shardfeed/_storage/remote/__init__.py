"""Object stores and web servers as `Store`s, through fsspec, and a local cache for their files.

CachedFile    keeps pages on the local disk, if a cache was asked for
RemoteFile    one version of an object
Connection    retries, explains failures, and holds the credentials
Backend       makes one attempt, in the way of S3, GCS, the web, the Hub or any other file system of fsspec's
Runtime       the process's one event loop, on which all backends run
"""

from .cached import with_cache
from .urls import remote_store

__all__ = ["remote_store", "with_cache"]
