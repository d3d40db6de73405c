"""The command line: one module for each family of commands, imported on first use."""
