"""Counting by key."""


def tally[Key](counts: dict[Key, int], key: Key, change: int) -> None:
    """Change a count, keeping no zeros, so that memory follows what exists now."""
    if count := counts.get(key, 0) + change:
        counts[key] = count
    else:
        counts.pop(key, None)
