"""Calls on the workers of the active joblib backend, whose results on Dask stay where they are."""

import copy
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import joblib
from joblib.parallel import get_active_backend

from .._kernels.caching import cached_attribute
from .._kernels.threads import in_worker

Held = Any  # On Dask, a future; on any other backend, the value itself.


class Workers:
    """The active backend, or this process if it is a worker itself or ``is_wanted`` is False.

    On Dask, call ``n`` of each round goes to the same worker for as long as that one runs. A call
    must leave its arguments as they are, since Dask repeats it if its result is lost.
    """

    def __init__(self, is_wanted: bool = True) -> None:
        is_local = not is_wanted or in_worker()
        self.count = 1 if is_local else joblib.effective_n_jobs(None)
        self.client = None if is_local else getattr(get_active_backend()[0], "client", None)
        self._has_pinned = False
        if self.client is not None and self.count == 0:
            raise RuntimeError("The Dask client has no workers. Start some, or wait for them.")

    @cached_attribute
    def homes(self) -> list[str]:
        """The address of each of Dask's threads, with the workers taking turns."""
        slots = {} if self.client is None else self.client.nthreads()
        turns = sorted((turn, address) for address in slots for turn in range(slots[address]))
        return [address for _, address in turns]

    def _submit(self, place: int | None, function: Callable[..., Any], *arguments: Any) -> Held:
        from .unpin import Unpin, new_key  # They need Dask, which is optional.

        assert self.client is not None
        home = [self.homes[place % len(self.homes)]] if place is not None and self.homes else None
        if home and not self._has_pinned:
            self.client.register_plugin(Unpin())
            self._has_pinned = True
        options = {"key": new_key(function), "workers": home, "allow_other_workers": bool(home)}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *arguments, **options)

    def keep(self, value: Any, place: int | None = None) -> Held:
        """Send a value once, for any number of calls: to any worker, or that of call ``place``."""
        # Unlike scattered data, a task's result can be made again when its worker stops.
        return value if self.client is None else self._submit(place, copy.copy, value)

    def beside(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> list[Held]:
        """Make calls that are not worth moving their arguments for."""
        if self.client is None:
            return [function(*arguments) for arguments in calls]
        return [self._submit(n, function, *arguments) for n, arguments in enumerate(calls)]

    def spread(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> list[Held]:
        if self.client is not None or self.count == 1:
            return self.beside(function, calls)
        return list(joblib.Parallel()(joblib.delayed(function)(*arguments) for arguments in calls))

    def fetch(self, held: list[Held]) -> list[Any]:
        return held if self.client is None else list(self.client.gather(held))
