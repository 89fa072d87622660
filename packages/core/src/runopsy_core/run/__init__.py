"""What a run is: its steps, its records, and when two calls are the same call."""
