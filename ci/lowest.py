"""Print each dependency of the package and its extras, pinned to the lowest declared version."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for group in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in group:
        if ">=" not in requirement:
            raise SystemExit(f"{requirement} declares no lowest version.")
        print(requirement.replace(">=", "=="))
