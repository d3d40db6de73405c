"""Git commits as the results of WorkItems and the submissions of Missions."""
