"""Label pools as a probabilistic label tree, for more labels than a flat model can hold."""
