"""`missiondeck run` and `missiondeck runs`."""
