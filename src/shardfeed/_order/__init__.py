"""Orders, shares and states: arithmetic that reads no file, and whose results are promised for good."""
