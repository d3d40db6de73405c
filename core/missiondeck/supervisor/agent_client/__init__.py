"""The driver of one coding agent, over the Agent Client Protocol."""
