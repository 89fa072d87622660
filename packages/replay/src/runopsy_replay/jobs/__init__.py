"""What the app and the MCP server share: plans that wait for an approval, and approved work that runs apart."""
