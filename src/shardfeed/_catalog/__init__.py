"""What makes files a dataset: discovery, the manifest, commit and recovery."""
