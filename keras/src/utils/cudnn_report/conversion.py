"""The result of `keras.utils.convert_to_cudnn()`, and how it prints."""

import dataclasses
from typing import Any
from typing import NamedTuple

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.utils.cudnn_report import views
from keras.src.utils.cudnn_report.outline import Outline
from keras.src.utils.cudnn_report.outline import join

_TRAINING = {
    "recurrent_dropout": (
        "Without recurrent dropout, further training is regularized less. "
        "Raise `dropout` if the model overfits."
    ),
    "implementation": "All gates now share one dropout mask.",
}


class Change(NamedTuple):
    """One argument that was changed. A new class is the change `layer_type`."""

    path: str
    argument: str
    old: Any
    new: Any
    keeps_predictions: bool


class Remaining(NamedTuple):
    """A blocker that is left, with the path of its layer."""

    path: str
    blocker: Blocker

    @property
    def kind(self) -> str:
        return self.blocker.kind

    @property
    def code(self) -> str:
        return self.blocker.code

    @property
    def message(self) -> str:
        return self.blocker.message

    @property
    def fix(self) -> str:
        return self.blocker.fix


@dataclasses.dataclass(frozen=True, repr=False)
class Conversion:
    """`keras.utils.convert_to_cudnn()` describes the fields."""

    model: Any
    changes: list[Change]
    remaining: list[Remaining]
    drift: float | None
    notes: list[str]
    stock_misses: list[str]

    @property
    def keeps_predictions(self) -> bool:
        return all(change.keeps_predictions for change in self.changes)

    def to_dict(self) -> dict[str, Any]:
        """Returns all but the model, as data that `json.dumps` accepts."""
        return {
            "changes": [change._asdict() for change in self.changes],
            "remaining": [
                {"path": path, **blocker._asdict()}
                for path, blocker in self.remaining
            ],
            "drift": self.drift,
            "notes": list(self.notes),
            "stock_misses": list(self.stock_misses),
        }

    def outline(self) -> Outline:
        count, prefix = len(self.changes), f"{self.model.name}/"
        changes = f"{count or 'no'} change{'' if count == 1 else 's'}"
        rows = [
            [
                [path.removeprefix(prefix)],
                [f"{argument}: {old} -> {new}"],
                ["same" if keeps_predictions else "differ"],
            ]
            for path, argument, old, new, keeps_predictions in self.changes
        ]
        footnote = ""
        if self.drift is not None:
            footnote = f"Largest change in an output: {self.drift:.2g}."
        sections = {
            "Training will differ": by_reason(
                (change.path.removeprefix(prefix), _TRAINING[change.argument])
                for change in self.changes
                if change.argument in _TRAINING
            ),
            "Still off cuDNN": by_reason(
                (path.removeprefix(prefix), cudnn.advice(blocker))
                for path, blocker in self.remaining
            ),
            "Notes": self.notes,
            "Unpatched Keras 3.16.0 would also miss cuDNN": self.stock_misses,
        }
        return Outline(
            f'Converted "{self.model.name}" for cuDNN: {changes}.',
            ["Layer", "Change", "Predictions"],
            rows,
            footnote,
            {heading: lines for heading, lines in sections.items() if lines},
            f"Next: {self._next_step()}",
        )

    def _next_step(self) -> str:
        if not self.keeps_predictions:
            return (
                "fine-tune the new model, since its predictions have changed."
            )
        if self.remaining:
            return "deal with what is still off cuDNN, if it is worth its cost."
        return "use the new model." if self.changes else "nothing to do."

    def __repr__(self) -> str:
        return views.to_text(self.outline())

    def _repr_html_(self) -> str:
        return views.to_html(self.outline())


def by_reason(pairs: Any) -> list[str]:
    """Turns `(layer, reason)` pairs into one line for each reason."""
    layers: dict[str, list[str]] = {}
    for layer, reason in pairs:
        layers.setdefault(reason, []).append(layer)
    return [f"{join(names)}: {reason}" for reason, names in layers.items()]
