"""The side of a fork that is in the `runopsy` process, which holds its journal and decides each of its calls."""
