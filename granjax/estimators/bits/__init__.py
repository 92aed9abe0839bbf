"""The parts of the discretizers and of C-Mantec's classifier."""
