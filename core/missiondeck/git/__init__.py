"""Git plumbing that stays correct in a repository that agents can write."""
