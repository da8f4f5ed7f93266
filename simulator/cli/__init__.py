"""The `bittally` command: a thin layer over the Python API."""
