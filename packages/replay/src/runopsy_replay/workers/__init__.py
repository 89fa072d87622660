"""The one way to run many forks: on this machine from a warm parent, or on a Dask cluster."""

from runopsy_replay.workers.pool import ClusterLost, InDoubt, Workers, open_workers

__all__ = ["ClusterLost", "InDoubt", "Workers", "open_workers"]
