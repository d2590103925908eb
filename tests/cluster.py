"""A real Dask cluster of separate processes, on loopback."""

import os
from contextlib import contextmanager, suppress

from distributed import Client, LocalCluster, WorkerPlugin


@contextmanager
def local_cluster(n_workers, **client_options):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=n_workers, **options) as cluster,
        Client(cluster, **client_options) as client,
    ):
        yield client


class StopsMidway(WorkerPlugin):
    """Ends the process of the first worker to start its ``count``-th task with this prefix."""

    name = "stops-midway"

    def __init__(self, marker, count, prefix=""):
        self.marker, self.left, self.prefix = marker, count, prefix

    def transition(self, key, start, finish, **_):
        self.left -= finish == "executing" and str(key).startswith(self.prefix)
        if self.left == 0:
            with suppress(FileExistsError):  # Two workers may get here at the same moment.
                self.marker.touch(exist_ok=False)
                os._exit(1)
