"""The bidirectional network: Flax modules, their loss, optimizer and training loop."""
