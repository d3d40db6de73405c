"""Canonical JSON, digests, Ed25519 keys and document signatures."""
