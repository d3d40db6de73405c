"""File system watching, rescan scheduling and snapshot diffs."""
