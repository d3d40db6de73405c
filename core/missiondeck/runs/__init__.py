"""The records of supervised runs, and the client of the supervisor process."""
