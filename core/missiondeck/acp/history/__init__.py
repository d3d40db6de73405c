"""Earlier versions of a folder's documents, and the notices derived from them."""
