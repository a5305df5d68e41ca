"""The adapter behind `Loader.tf()`."""
