"""The persistent cache that makes a warm start fast. It can be deleted at any time."""
