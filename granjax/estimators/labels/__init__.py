"""Reads `y` in its accepted forms, matches labels by name, and scores predictions."""
