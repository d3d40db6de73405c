"""Screens for ACP folders: the list, the timeline of one collaboration, and steering dialogs."""
