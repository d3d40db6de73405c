"""The bridge between the protocols: ACP folders as WorkItems, and Events as receipts."""
