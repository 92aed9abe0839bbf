"""Fitted transforms from numeric, categorical and count columns to a model's features."""
