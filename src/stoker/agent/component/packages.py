"""A component's packages. On a cluster that has no stoker, the job's own pip installs them into a cache."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Mapping, Sequence

from stoker.agent import programs
from stoker.agent.records import Record


def with_packages(given: Mapping[str, str], component: Record, packages: str | None) -> dict[str, str]:
    """The component's variables, from its rank's."""
    env = {**given, **component["env"]}
    # A container's own `pip install` was meant for a file system that is thrown away.
    own = env["PIP_TARGET"] = component["own_packages"]
    for name, suffix in (("PYTHONPATH", ""), ("PATH", "/bin")):
        entries = [own + suffix, packages and packages + suffix, given.get(name), component["env"].get(name)]
        env[name] = os.pathsep.join(filter(None, entries))
    return env


def provide(runs: str | Path, installs: Sequence[Sequence[str]], env: Mapping[str, str]) -> str:
    """The folder for PYTHONPATH. Raises OSError with pip's own words."""
    python = shutil.which("python", path=env.get("PATH")) or shutil.which("python3", path=env.get("PATH")) or "python"
    key = hashlib.sha256(json.dumps([os.path.realpath(python), installs]).encode()).hexdigest()[:16]
    folder = Path(runs).parent / "cache" / "environments" / key / "site-packages"
    if folder.exists():
        return str(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    built = tempfile.mkdtemp(dir=folder.parent)
    try:
        for install in installs:
            done = programs.run(
                [python, "-m", "pip", "install", "--quiet", "--upgrade", "--target", built, *install], env
            )
            if done.status:
                raise OSError(f"cannot install {' '.join(install)}:\n{done.complaint[-2000:]}")
        os.rename(built, folder)
    except OSError:
        if not folder.exists():  # or else another step was first
            raise
    finally:
        shutil.rmtree(built, ignore_errors=True)
    return str(folder)
