"""One reader for each file format, and their parts."""
