"""The demo: a git project, coding agents under the supervisor, and a team on the `Agent` API."""
