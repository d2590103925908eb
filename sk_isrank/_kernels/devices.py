"""Say whether a GPU can be used, without importing PyTorch before one is asked for."""

from importlib import import_module

# A program holds all of a group's draws, and all the clusters, in its registers.
MOST_DRAWS_ON_GPU, MOST_CLUSTERS_ON_GPU = 1024, 16_384
# Sending the items takes as long as serving about this many users on the CPU.
FEWEST_USERS = 256


def require_gpu(device: str) -> None:
    """Raise an error that says what to do, unless a device such as ``"cuda:1"`` can be used."""
    try:
        card = import_module(".gpu.card", __package__)
    except ImportError as error:
        raise ImportError(
            f'device="{device}" needs PyTorch and Triton. Install sk-isrank with the extra [gpu], '
            'or set device="cpu".'
        ) from error
    card.find_card(device)


def has_gpu(device: str) -> bool:
    if device == "cpu":
        return False
    try:
        require_gpu(device)
    except (ImportError, RuntimeError):
        return False
    return True


def serves_on_gpu(device: str, n_users: int) -> bool:
    """Say whether a batch goes to a GPU. Where there is none, a model serves on the CPU."""
    return n_users >= FEWEST_USERS and has_gpu(device)
