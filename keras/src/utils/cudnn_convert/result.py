"""The result of a conversion, and how it prints."""

import dataclasses
from collections.abc import Iterable
from typing import Any
from typing import NamedTuple

from keras.src.backend.common import cudnn
from keras.src.backend.common.cudnn import Blocker
from keras.src.utils.cudnn_convert.plan import Change
from keras.src.utils.cudnn_convert.plan import Plan
from keras.src.utils.cudnn_convert.stock_keras import StockKeras
from keras.src.utils.cudnn_report import verdict
from keras.src.utils.cudnn_report import views
from keras.src.utils.cudnn_report.architecture import Part
from keras.src.utils.cudnn_report.nvidia_gpu import NvidiaGpu
from keras.src.utils.cudnn_report.outline import Outline
from keras.src.utils.cudnn_report.outline import join

_TRAINING = {
    "recurrent_dropout": (
        "Without recurrent dropout, further training is regularized less. "
        "Raise `dropout` if the model overfits."
    ),
    "implementation": "All gates now share one dropout mask.",
}
_BY_HAND = " Make this edit by hand, in the class that creates the layer."
_BY_RETRAINING = " retrain=True (--retrain) does it."
_DIFFERS_ON_STOCK = (
    "The model passes masks through its recurrent layers. Unpatched Keras "
    "3.16.0 opens it, but drops those masks, and so may predict otherwise on "
    "padded rows."
)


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


@dataclasses.dataclass(repr=False)
class Conversion:
    """`keras.utils.convert_to_cudnn()` describes the fields."""

    name: str
    changes: list[Change]
    remaining: list[Remaining]
    notes: list[str]
    stock_misses: list[str]
    differs_on_stock: bool
    model: Any = None
    drift: float | None = None
    # Whether the outputs were seen to differ, though no change explains it.
    has_moved: bool = False

    @classmethod
    def of(
        cls, stock: StockKeras, new: Part, machine: NvidiaGpu
    ) -> "Conversion":
        """Sums up `stock.plan`, which has led to the model `new`."""
        plan, findings = stock.plan, verdict.Findings(new, machine)
        notes = [
            f"{entry.path} has use_cudnn=False, and stays as it is."
            for entry in findings.recurrent_layers
            if entry.use_cudnn is False
        ]
        return cls(
            new.path,
            list(plan.changes),
            _remaining(findings, Plan(new, retrain=False)),
            notes + plan.notes + [_DIFFERS_ON_STOCK] * stock.differs,
            _by_reason(new.path, stock.misses()),
            stock.differs,
        )

    @property
    def keeps_predictions(self) -> bool:
        kept = all(change.keeps_predictions for change in self.changes)
        return kept and not self.has_moved

    @property
    def can_retrain(self) -> bool:
        return any(e.fix.endswith(_BY_RETRAINING) for e in self.remaining)

    @property
    def fixed_nothing(self) -> bool:
        left = (entry.code != "not_examined" for entry in self.remaining)
        return not self.changes and any(left)

    def record_movement(self, note: str) -> None:
        """Takes back each claim that the predictions stay."""
        self.has_moved = True
        self.changes = [
            change._replace(keeps_predictions=False) for change in self.changes
        ]
        self.notes.insert(0, note)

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
            "differs_on_stock": self.differs_on_stock,
        }

    def outline(self) -> Outline:
        kept = "kept only here" if self.differs_on_stock else "same"
        rows = [
            [
                [path.removeprefix(f"{self.name}/")],
                [f"{argument}: {old} -> {new}"],
                [kept if keeps_predictions else "differ"],
            ]
            for path, argument, old, new, keeps_predictions in self.changes
        ]
        footnote = ""
        if self.drift is not None:
            footnote = f"Largest change in an output: {self.drift:.2g}."
        training = [
            (change.path, _TRAINING[change.argument])
            for change in self.changes
            if change.argument in _TRAINING
        ]
        left = {"Still off cuDNN": False, "Not examined": True}
        sections = {
            "Training will differ": _by_reason(self.name, training),
            **{heading: self._left(unseen) for heading, unseen in left.items()},
            "Notes": self.notes,
            "Unpatched Keras 3.16.0 would still miss cuDNN": self.stock_misses,
        }
        return Outline(
            self._title(),
            ["Layer", "Change", "Predictions"],
            rows,
            footnote,
            {heading: lines for heading, lines in sections.items() if lines},
            f"Next: {self._next_step()}",
        )

    def _title(self) -> str:
        if count := len(self.changes):
            changes = f"{count} change{'' if count == 1 else 's'}"
            return f'Converted "{self.name}" for cuDNN: {changes}.'
        if self.fixed_nothing:
            return f'Nothing was fixed in "{self.name}".'
        return f'Found nothing to change in "{self.name}".'

    def _left(self, unseen: bool) -> list[str]:
        pairs = [
            (path, cudnn.advice(blocker))
            for path, blocker in self.remaining
            if (blocker.code == "not_examined") == unseen
        ]
        return _by_reason(self.name, pairs)

    def _next_step(self) -> str:
        if self.has_moved:
            return "keep the original model, until you know why they differ."
        if not self.keeps_predictions:
            return (
                "fine-tune the new model, since its predictions have changed."
            )
        if self.can_retrain:
            call = "keras.utils.convert_to_cudnn(model, retrain=True)"
            return f"convert and fine-tune it: {call}"
        if any(entry.code != "not_examined" for entry in self.remaining):
            return "deal with what is still off cuDNN, if it is worth its cost."
        if self.changes:
            return "use the new model."
        if self.remaining:
            return "look for recurrent layers in what was not examined."
        return "nothing to do."

    def __repr__(self) -> str:
        return views.to_text(self.outline())

    def _repr_html_(self) -> str:
        return views.to_html(self.outline())


def _remaining(findings: verdict.Findings, plan: Plan) -> list[Remaining]:
    left = {layer.path: names for layer, names in plan.left.items()}

    def with_way_out(path: str, blocker: Blocker) -> Remaining:
        way = _BY_HAND if path in findings.in_custom_code else ""
        if blocker.code in left.get(path, ()):
            way = _BY_RETRAINING
        return Remaining(path, blocker._replace(fix=blocker.fix + way))

    return [
        with_way_out(entry.path, blocker)
        for entry in findings.recurrent_layers
        for blocker in entry.blockers
        if verdict.stops_every_backend(blocker)
    ] + [Remaining(part.path, part.reason) for part in findings.not_examined]


def _by_reason(model: str, pairs: Iterable[tuple[str, str]]) -> list[str]:
    """Turns `(path, reason)` pairs into one line for each reason."""
    layers: dict[str, list[str]] = {}
    for path, reason in pairs:
        layers.setdefault(reason, []).append(path.removeprefix(f"{model}/"))
    return [f"{join(names)}: {reason}" for reason, names in layers.items()]
