"""The console's views, with one module or package per feature."""
