"""The interface for agents. The entry point is `missiondeck.agents.agent.Agent`."""
