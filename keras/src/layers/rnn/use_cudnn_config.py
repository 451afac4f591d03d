import inspect
from typing import Any


class SavesUseCudnn:
    """Mixin that puts `use_cudnn=False`, and no other value, in the config.

    `"auto"` is the default, and a saved `True` would make the model fail on
    any machine without a GPU.
    """

    use_cudnn: bool | str
    _was_passed_use_cudnn = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        layer = super().__new__(cls, *args, **kwargs)
        if "use_cudnn" in kwargs:
            layer._was_passed_use_cudnn = True
        return layer

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()  # type: ignore[misc]
        if self.use_cudnn is False and self._can_restore_use_cudnn():
            config["use_cudnn"] = False
        return config

    def _can_restore_use_cudnn(self) -> bool:
        """Whether `from_config` will accept the key.

        It raises a `TypeError` if a subclass does not take `use_cudnn`, or if
        the subclass passes a value of its own as well.
        """
        cls: Any = type(self)
        stock = next(c for c in cls.__mro__ if SavesUseCudnn in c.__bases__)
        if (
            inspect.getattr_static(cls, "from_config")
            is not vars(stock)["from_config"]
        ):
            return False
        parameters = inspect.signature(cls.__init__).parameters
        return self._was_passed_use_cudnn or "use_cudnn" in parameters
