"""The `granjax` command: one module per subcommand, each with `define_flags` and `main`."""
