"""The one way to run many forks: on this machine from a warm parent, or on a Dask cluster."""

import os

from runopsy_replay.workers.pool import ClusterLost, InDoubt, Workers

__all__ = ["ClusterLost", "InDoubt", "Workers", "open_workers"]


def open_workers(jobs: int | None = None, scheduler: str | None = None) -> Workers:
    """Use it in a `with` block. By default there is one job for each core, or each thread of the cluster."""
    if scheduler:
        from runopsy_replay.workers.cluster import ClusterWorkers

        return ClusterWorkers(scheduler, jobs)
    return Workers(jobs or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1))
