"""The `ChangeSource` protocol and its implementations."""
