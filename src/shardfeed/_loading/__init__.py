"""The Loader and its parts, which turn an order of positions into finished batches, read ahead on threads."""
