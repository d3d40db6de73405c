"""The MCP server. Only `missiondeck mcp` imports it."""
