"""Errors, threads, locks and other tools that every folder shares. Nothing here knows about records."""
