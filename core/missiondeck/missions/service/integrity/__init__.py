"""Verification of the store against its signed Commands, and the checkpoint of the result."""
