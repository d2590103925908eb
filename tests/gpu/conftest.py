"""These tests run the real kernels: on a card if there is one, or else in Triton's interpreter."""

import os
from importlib.util import find_spec

import pytest

HAS_EXTRA = all(find_spec(name) for name in ("torch", "triton"))
collect_ignore_glob = [] if HAS_EXTRA else ["test_*.py"]
if HAS_EXTRA:
    import torch

    HAS_CARD = torch.cuda.is_available()
    if not HAS_CARD:
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported.


@pytest.fixture(autouse=True)
def card(request, monkeypatch):
    """Return the device of the tensors. Even the smallest batch goes there."""
    monkeypatch.setattr("sk_isrank._kernels.devices.FEWEST_USERS", 1)
    if HAS_CARD:
        return torch.device("cuda")
    if request.node.get_closest_marker("card"):
        pytest.skip("It needs a GPU.")
    monkeypatch.setattr("sk_isrank._kernels.gpu.card.find_card", lambda _: torch.device("cpu"))
    monkeypatch.setattr("sk_isrank._kernels.gpu.card.USERS_PER_PROGRAM", 64)
    monkeypatch.setattr("sk_isrank._pris.gpu._BATCHES_PER_PASS", 2)
    return torch.device("cpu")
