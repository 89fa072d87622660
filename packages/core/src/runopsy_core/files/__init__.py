"""A workspace's files: taking checkpoints of them, and writing those into a scratch folder."""
