"""Pretrained sentence encoders: finding, reading and running them."""
