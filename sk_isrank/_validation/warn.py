"""Warnings that point at the user's own line, however deep they arise."""

import sys
import traceback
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


def is_cross_validating() -> bool:
    """Say whether scikit-learn's model selection made this call, through any pipeline."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(module.startswith("sklearn.model_selection.") for module in modules)
