"""Files and data frames → tables and data sets."""
