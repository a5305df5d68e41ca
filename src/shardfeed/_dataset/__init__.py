"""The Dataset, the way to open one, and the views of it."""
