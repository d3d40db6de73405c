"""Running untrusted commands, such as checks, away from the owner's files and keys."""
