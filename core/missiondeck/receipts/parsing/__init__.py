"""Incremental parsing of receipt sources and catalogs."""
