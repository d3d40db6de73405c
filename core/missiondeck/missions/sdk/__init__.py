"""The adapter for deployments of the official MissionWeave SDK.

`databases` and `event_log` read a `Deployment` in the SDK's own schema. `views` and `events`
translate it, `source` exposes the result as a `MissionSource`, and only `owner` writes.
"""
