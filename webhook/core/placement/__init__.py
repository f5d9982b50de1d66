"""From a pod set to its options, and from a gang to its place."""
