"""Starting and supervising coding agents."""
