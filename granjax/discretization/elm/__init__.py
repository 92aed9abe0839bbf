"""The Extreme Learning Machine: its units, and its decoder."""
