"""MissionWeave: an embedded Group Authority, and the views that a supervisor reads."""
