"""The `fastgen` command."""
