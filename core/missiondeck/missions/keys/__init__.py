"""The history of the owner's key, the keys that a workspace trusts, and their files."""
