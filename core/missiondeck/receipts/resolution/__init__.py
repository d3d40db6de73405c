"""Trust resolution over the graph of parent references."""
