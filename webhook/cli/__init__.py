"""The `toporoute` command."""
