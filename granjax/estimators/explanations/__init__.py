"""Attributions by column, value, word and pool, with their names."""
