"""Gives a model its variables back when a run of JAX's trainer fails."""

import functools
from collections.abc import Callable
from typing import Any


def syncing_on_exit(method: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a method of the trainer that purges the model's variables."""

    @functools.wraps(method)
    def wrapper(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        earlier = getattr(model, "_jax_state", None)
        try:
            return method(model, *args, **kwargs)
        finally:
            # What an earlier run left may be older than the model's weights.
            if getattr(model, "_jax_state", None) is not earlier:
                model.state_sync()

    return wrapper


def hold_state(model: Any, state: list[Any], **is_included: bool) -> None:
    """Lets `state_sync` restore `state`, should the very first step fail."""
    names = [name for name, included in is_included.items() if included]
    model._jax_state = dict(zip(names, state, strict=True))
