"""A job history, replayed on a fleet with toporoute and with a plain selector."""
