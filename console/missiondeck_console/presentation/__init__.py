"""Text formatters that the CLI and the console share. No module here imports Textual."""
