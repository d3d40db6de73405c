"""The inbox: its rows, their order, and the user's snoozes and dismissals."""
