"""The Receipts tab: the chains, hand-offs and triage pages."""
