"""The widgets that screens are built from. Each renders only its visible rows."""
