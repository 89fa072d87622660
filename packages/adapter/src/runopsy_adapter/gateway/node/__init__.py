"""What the gateway learns from inside Node: which request of a server a call is for, and the statements of `pg`."""
