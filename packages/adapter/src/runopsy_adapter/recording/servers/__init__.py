"""Takes a server's requests one by one: for `record`, which makes a run of each, and for capture."""
