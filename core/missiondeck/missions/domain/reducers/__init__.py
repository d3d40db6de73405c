"""Reducers: pure functions that apply one Event to the records of its Group."""
