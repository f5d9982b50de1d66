"""From an outcome to edits, patches and words."""
