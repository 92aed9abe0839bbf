"""Arrays, sparse rows, random streams, threads, limits, progress and atomic files."""
