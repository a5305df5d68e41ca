"""From an order of positions to finished batches, read ahead on threads."""
