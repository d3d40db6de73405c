"""Computation of an Agent's next actions ("needs") from Group state and Events."""
