"""Binaries that reproduce the papers and benchmark the library: `python -m experiments.NAME`."""
