"""Figures of fitted models, and the HTML page that holds them."""
