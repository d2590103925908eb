"""Warnings that point at the user's own line, however deep they arise."""

import sys
import warnings


def caller() -> tuple[str, int]:
    """Return the module that called into the package, and its depth below this call's caller."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("sk_isrank."):
        frame, depth = frame.f_back, depth + 1
    return frame.f_globals.get("__name__", ""), depth


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning."""
    warnings.warn(message, category, stacklevel=caller()[1])
