"""Several devices and hosts: collectives, messages, and each host's file."""
