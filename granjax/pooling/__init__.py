"""Which columns belong together: entropies, associations, pairing and the hierarchy."""
