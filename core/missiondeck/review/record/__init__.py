"""Exporting the record of an Approval."""
