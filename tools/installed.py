"""Installs the wheel, and checks the Keras that this interpreter imports.

`python -m tools.installed` fails unless that Keras matches the checkout.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from tools.errors import PatchSetError
from tools.errors import exit_on_error
from tools.project import Project
from tools.wheel import DIGEST_NAME
from tools.wheel import source_digest


def install_wheel(wheel: Path) -> None:
    if importlib.util.find_spec("pip") is None:
        raise PatchSetError(
            f"{sys.executable} has no pip. Run `uv pip install --reinstall-"
            f"package keras {wheel}`, or add pip with `python -m ensurepip`."
        )
    # With build/tree on its path, pip would take that for the installed Keras.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    # The first run of pip replaces Keras, even one of the same version. The
    # second installs whichever dependencies are missing.
    for options in (["--force-reinstall", "--no-deps"], []):
        command = [sys.executable, "-m", "pip", "install", "--quiet", *options]
        result = subprocess.run(
            [*command, str(wheel)], cwd=wheel.parent, env=environment
        )
        if result.returncode:
            raise PatchSetError(f"pip could not install {wheel.name}.")


def imported_package() -> Path | None:
    """Where `import keras` would lead, without paying for the import."""
    spec = importlib.util.find_spec("keras")
    # The checkout's keras/ is at most a namespace package, with no origin.
    return Path(spec.origin).parent if spec and spec.origin else None


def check_installed(project: Project) -> None:
    package = imported_package()
    if package is None:
        problem = f"Keras is not installed for {sys.executable}"
    elif (package / "api").is_dir():
        return  # A source tree such as build/tree, put on the path on purpose.
    else:
        stamps = package.parent.glob(f"keras-*.dist-info/{DIGEST_NAME}")
        digests = [stamp.read_text() for stamp in stamps]
        if source_digest(project) in digests:
            return
        state = "older than the checkout" if digests else "stock Keras"
        problem = f"The installed {package} is {state}"
    raise PatchSetError(f"{problem}. Run `python pip_build.py --install`.")


if __name__ == "__main__":
    with exit_on_error():
        check_installed(Project.load())
