"""One request and one result for each job that the command line, Python, MCP and the app share."""
