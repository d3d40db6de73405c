"""Incremental indexers that turn directories, ACP folders, receipts and Missions into rows."""
