"""Print each requirement of the package and of its tests, pinned to the lowest allowed version."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = (project["optional-dependencies"][name] for name in ("plot", "faiss", "tutorials", "dev"))
for requirement in project["dependencies"] + [each for extra in extras for each in extra]:
    if ">=" in requirement and ";" not in requirement and not requirement.startswith("mlflow"):
        print(requirement.replace(">=", "=="))
