"""Protocol-independent utilities. Every module here must be cheap to import."""
