"""What keeps a replay away from the user's files and the network."""
