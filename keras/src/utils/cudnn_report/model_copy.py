"""Copies a model layer by layer, so that a subclass can replace some layers.

`keras.models.clone_model` will not do. It copies no state, fails on custom
objects that are not registered, and unties layers that wrappers share.
"""

import collections
from typing import Any

from keras.src import layers
from keras.src import metrics
from keras.src import models
from keras.src import tree
from keras.src.backend.common.recurrent import mask_propagation
from keras.src.models.functional import Functional
from keras.src.models.functional import functional_like_constructor
from keras.src.utils.cudnn_report import layer_copy
from keras.src.utils.cudnn_report.architecture import Part


class ModelCopier:
    """Makes one copy of `root`.

    A layer that cannot be copied is added to `uncopied`, with the reason, and
    the result must then be thrown away. A copier that starts with the layer in
    `uncopied` puts the original layer in the new model.
    """

    def __init__(self, root: Part, uncopied: dict[Part, str]) -> None:
        self.root, self.uncopied = root, uncopied
        self.parts = {id(part.layer): part for part in root.walk()}
        self.copies: dict[Part, Any] = {}
        self.op_copies: dict[int, Any] = {}
        # These were made from their own config, with the layers they hold.
        self.wholes: list[Part] = []
        self.notes: list[str] = []

    def run(self) -> Any:
        model = self.copy(self.root)
        copies_of = collections.defaultdict(set)
        for part, new in self.copies.items():
            copies_of[part].add(id(new))
            if part not in self.wholes and new is not part.layer:
                self.fill(part, new)
        for part in self.wholes:
            try:
                for old, new in layer_copy.fill(part.layer, self.copies[part]):
                    copies_of[self.parts[id(old)]].add(id(new))
            except layer_copy.COPY_ERRORS as error:
                self.uncopied[part] = _first_sentence(error)
        self.notes += [
            f"{part.path} is used both inside and outside a custom layer. The "
            "new model has a separate copy in each place, with its own weights."
            for part, copies in copies_of.items()
            if len(copies) > 1 and part.layer.weights
        ]
        return model

    def copy(self, part: Part) -> Any:
        if part not in self.copies:
            is_kept = part in self.uncopied
            self.copies[part] = part.layer if is_kept else self.make(part)
        return self.copies[part]

    def make(self, part: Part) -> Any:
        old = part.layer
        if type(old) is models.Sequential:
            return self._sequential(part)
        is_graph = isinstance(old, Functional)
        if is_graph and functional_like_constructor(type(old)):
            return self._functional(part)
        common = {"name": old.name, "dtype": old.dtype_policy}
        common["activity_regularizer"] = old.activity_regularizer
        if type(old) is layers.TimeDistributed:
            return layers.TimeDistributed(self.copy_of(old.layer), **common)
        try:
            if type(old) is layers.Bidirectional:
                return self._bidirectional(part, common)
            new = layer_copy.from_config(old)
        except layer_copy.COPY_ERRORS as error:
            self.uncopied[part] = _first_sentence(error)
            return old
        self.wholes.append(part)
        return new

    def fill(self, part: Part, new: Any) -> None:
        """Finishes a layer that `make` put together from its parts."""
        if part.layer.built and not new.built:
            new.build_from_config(part.layer.get_build_config())
        layer_copy.copy_settings(part.layer, new)

    def copy_of(self, operation: Any) -> Any:
        if part := self.parts.get(id(operation)):
            return self.copy(part)
        # An op such as `x * 2` has no state. Its name must stay unique, so one
        # that is called twice gets one copy.
        return self.op_copies.setdefault(id(operation), _fresh(operation))

    def _sequential(self, part: Part) -> Any:
        old = part.layer
        new = models.Sequential(name=old.name)
        new.dtype_policy = old.dtype_policy
        for layer in old._layers:
            new.add(self.copy_of(layer), rebuild=False)
        new._maybe_rebuild()
        return new

    def _functional(self, part: Part) -> Any:
        old = part.layer

        def new_input(tensor: Any) -> Any:
            source = tensor._keras_history.operation
            return layers.InputLayer.from_config(source.get_config()).output

        inputs = tree.map_structure(new_input, old._inputs_struct)
        outputs = old._run_through_graph(
            inputs, call_fn=lambda op, *a, **k: self.copy_of(op)(*a, **k)
        )
        new = type(old)(inputs, outputs, name=old.name)
        new.dtype_policy = old.dtype_policy
        return new

    def _bidirectional(self, part: Part, common: dict[str, Any]) -> Any:
        old = part.layer
        forward = self.parts[id(old.forward_layer)]
        halves = self.copy(forward), self.copy_of(old.backward_layer)
        remembers = mask_propagation.scope(old.propagates_masks)
        with layer_copy.own_objects_scope(old), remembers:
            new = layers.Bidirectional(
                halves[0], old.merge_mode, backward_layer=halves[1], **common
            )
        # The wrapper has made its own forward layer from the one it was given.
        self.copies[forward] = new.forward_layer
        if forward in self.uncopied:
            raise ValueError(self.uncopied[forward])
        return new


def copy_compilation(old: Any, new: Any, keeps_moments: bool) -> str | None:
    """Compiles `new` as `old` is. Returns a note on what is not carried."""
    if type(old).compile is not models.Model.compile:
        return "has a compile() of its own. Call it on the new model."
    settings = dict(old._compile_config.config)
    settings["jit_compile"] = old._requested_jit_compile
    try:
        optimizer = old.optimizer and _fresh(old.optimizer)
        for key in ("metrics", "weighted_metrics"):
            settings[key] = tree.map_structure(_fresh_metric, settings[key])
    except layer_copy.COPY_ERRORS as error:
        return f"is not compiled: {_first_sentence(error)}."
    # The optimizer is already wrapped for loss scaling if it should be.
    new.compile(**settings | {"optimizer": optimizer}, auto_scale_loss=False)
    # The copy saves the default as "auto", since what this machine makes of it
    # could keep the copy off cuDNN on another.
    new._compile_config.config["jit_compile"] = settings["jit_compile"]
    if not (optimizer and old.optimizer.built):
        return None
    optimizer.build(new.trainable_variables)
    sources, targets = old.optimizer.variables, optimizer.variables
    if keeps_moments and [v.shape for v in sources] == [
        v.shape for v in targets
    ]:
        for source, target in zip(sources, targets):
            target.assign(layer_copy.to_numpy(source))
        return None
    return "has a new optimizer with the same settings, which starts at step 0."


def _fresh(obj: Any) -> Any:
    return type(obj).from_config(obj.get_config())


def _fresh_metric(metric: Any) -> Any:
    return _fresh(metric) if isinstance(metric, metrics.Metric) else metric


def _first_sentence(error: Exception) -> str:
    return " ".join(str(error).split()).split(". ")[0].rstrip(".")[:200]
