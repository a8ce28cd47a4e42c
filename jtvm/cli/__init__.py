"""The `jtvm` command: its arguments and its tables."""
