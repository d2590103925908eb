"""Let Dask run our calls again after all its workers have stopped at once.

Its scheduler wakes a waiting call only for a worker that the call names, even if it allows others.
"""

from collections.abc import Callable
from typing import Any
from uuid import uuid4

from dask.utils import funcname
from distributed import Scheduler, SchedulerPlugin

_PREFIX = "isrank-"


def new_key(function: Callable[..., Any]) -> str:
    """Return a name for a call, which marks it as ours."""
    return f"{_PREFIX}{funcname(function)}-{uuid4().hex}"


class Unpin(SchedulerPlugin):
    """Makes a call of ours that finds no worker forget the one that it prefers."""

    name, idempotent = "isrank-unpin", True

    async def start(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if finish == "no-worker" and str(key).startswith(_PREFIX):
            self.scheduler.set_restrictions({key: None})
