"""What is said of a run, a step and a difference. The terminal, the pages, the app and MCP each draw it."""
