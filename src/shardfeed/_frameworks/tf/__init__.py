"""`Loader.tf()`."""
