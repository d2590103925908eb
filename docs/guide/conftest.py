"""Run each page's examples in a folder of its own, as a reader would."""

import shutil
from pathlib import Path

import pytest

collect_ignore = ["handler.py", "mlflow_model.py"]  # They do their work on import.


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("mlflow_model.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
