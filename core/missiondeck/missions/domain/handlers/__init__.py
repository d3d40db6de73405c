"""Command handlers: pure functions that validate a Command and emit its Events."""
