"""Looks up what a framework does not promise to keep in its next release."""

import pkgutil
from collections.abc import Callable
from typing import Any

from keras.src.backend.common.cudnn import Blocker

# What a function raises once its arguments or its results have changed.
_CHANGED = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class PrivateApi:
    """Collects a blocker for each private name that is gone or has changed.

    Args:
        framework: Its name and version, such as `"JAX 0.10.2"`.
        fix: What to install instead.
    """

    def __init__(self, framework: str, fix: str) -> None:
        self.framework, self.fix = framework, fix
        self.blockers: list[Blocker] = []
        # Tests read this, to hide each name in turn.
        self.paths: list[str] = []

    def find(self, path: str, trial: Callable[[Any], Any] | None = None) -> Any:
        """Returns the object at the dotted `path`, or `None` if it is unusable.

        Args:
            path: Such as `"torch._C._len_torch_dispatch_stack"`.
            trial: Gets the object, and uses it as its callers will.
        """
        self.paths.append(path)
        try:
            found = pkgutil.resolve_name(path)
        except (AttributeError, ImportError):
            self._block(f"has no {path}.")
            return None
        if trial and not self.works(path, lambda: trial(found)):
            return None
        return found

    def works(self, name: str, trial: Callable[[], Any]) -> bool:
        """Runs `trial`, and blames `name` if that fails."""
        try:
            trial()
        except _CHANGED as error:
            self._block(f"cannot run {name} ({type(error).__name__}: {error}).")
            return False
        return True

    def _block(self, problem: str) -> None:
        message = f"{self.framework} {problem}"
        blocker = Blocker("environment", "no_kernel", message, self.fix)
        self.blockers.append(blocker)
