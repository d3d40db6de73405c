"""Comparing submitted file sets with the files of the project."""
