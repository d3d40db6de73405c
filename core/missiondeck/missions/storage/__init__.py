"""Persistence of Events, Commands, records and Artifacts, in SQLite or PostgreSQL."""
