"""The Mission list, the Mission detail view and the owner's Command forms."""
