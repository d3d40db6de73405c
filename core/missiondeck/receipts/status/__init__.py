"""The `pi.agent_status.v1` payload."""
