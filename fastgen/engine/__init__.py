"""The engine's parts. Its public names are exported by `fastgen`."""
