"""`runopsy mcp`: the operations, as tools for a coding agent."""
