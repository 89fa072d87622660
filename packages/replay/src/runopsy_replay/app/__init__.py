"""`runopsy ui`: the operations, in a browser. Pages are drawn on the server, and each has an address."""
