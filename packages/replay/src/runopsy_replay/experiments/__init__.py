"""Many forks and a control: whether a change helps, and which step decided a failure."""
