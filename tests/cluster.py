"""A real Dask cluster of separate processes, on loopback."""

import os
from contextlib import contextmanager, suppress

import dask
from distributed import Client, LocalCluster, WorkerPlugin

_CONFIG = {
    "distributed.scheduler.no-workers-timeout": "60s",  # A failure in place of a hang.
    # Otherwise a worker that is down again 15 s after it first stopped is never restarted.
    "distributed.deploy.lost-worker-timeout": "1h",
}


@contextmanager
def local_cluster(n_workers, **client_options):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        dask.config.set(_CONFIG),
        LocalCluster(n_workers=n_workers, **options) as cluster,
        Client(cluster, **client_options) as client,
    ):
        yield client


class StopsMidway(WorkerPlugin):
    """Ends the process of the first worker to start its ``count``-th task of this name."""

    name = "stops-midway"

    def __init__(self, marker, count, call=""):
        self.marker, self.left, self.call = marker, count, call

    def transition(self, key, start, finish, **_):
        self.left -= finish == "executing" and self.call in str(key)
        if self.left == 0:
            with suppress(FileExistsError):  # Two workers may get here at the same moment.
                self.marker.touch(exist_ok=False)
                os._exit(1)
