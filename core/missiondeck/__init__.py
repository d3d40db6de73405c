"""The missiondeck library. Importing this package is free: take names from its subpackages."""
