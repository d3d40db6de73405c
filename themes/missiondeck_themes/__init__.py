"""The built-in theme files and Textual stylesheets."""
