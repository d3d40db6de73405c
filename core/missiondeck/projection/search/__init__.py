"""Full-text search over Missions, ACP folders and receipts."""
