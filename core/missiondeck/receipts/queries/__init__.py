"""Read-only queries over a `ReceiptIndex`."""
