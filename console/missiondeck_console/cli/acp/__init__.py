"""`missiondeck acp`: the agent commands, and the supervisor's timeline and steering commands."""
