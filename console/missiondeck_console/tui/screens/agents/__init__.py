"""The Agents view, and the owner's actions on supervised runs."""
