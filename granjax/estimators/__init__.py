"""scikit-learn estimators over the core, and their shared input handling."""
