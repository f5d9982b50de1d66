"""The HTTPS endpoints."""
