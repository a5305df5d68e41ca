"""Where bytes live: local and remote files, and the caches of them."""
