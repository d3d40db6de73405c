"""File access for ACP folders: confined reads, durable writes and the file manifest."""
