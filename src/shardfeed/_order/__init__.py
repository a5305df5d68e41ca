"""Orders, shares and states: arithmetic that reads no file. Saved states depend on its results."""
