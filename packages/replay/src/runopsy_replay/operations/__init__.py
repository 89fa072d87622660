"""What every front end calls. An operation takes a `Project` and callbacks, and never touches the terminal."""
