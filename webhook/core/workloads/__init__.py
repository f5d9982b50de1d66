"""From a manifest to the pod sets and gangs in it."""
