"""The read model of a project. `deck.Deck` is the entry point, and `rows` has its result types."""
