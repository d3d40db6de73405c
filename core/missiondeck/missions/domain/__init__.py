"""The Mission rules: records, state machines, Command handlers and reducers. No I/O."""
