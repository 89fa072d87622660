"""The `runopsy` command: one module a command, each with `configure(parser)` and `run(options)`."""
