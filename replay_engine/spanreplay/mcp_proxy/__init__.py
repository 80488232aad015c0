"""`spanreplay mcp`, which stands in for an MCP server. It is apart from `replay` so that it starts quickly."""
