"""What every other folder shares, and which knows nothing of records."""
