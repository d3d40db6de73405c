"""The console, command line, MCP server and demo. They present the library and hold no rules."""
