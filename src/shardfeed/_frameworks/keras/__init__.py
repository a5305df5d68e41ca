"""The adapter behind `Loader.keras()`."""
