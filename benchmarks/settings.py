"""How large and how long a run is."""

import dataclasses

from benchmarks.cases import Shape

# Each shape is the batch size, the steps, the features and the units.
_SWEEP = (
    (1, 1, 8, 8),
    (1, 1, 64, 128),
    (1, 1, 256, 512),
    (1, 1, 256, 1024),
    (1, 4, 256, 512),
    (1, 16, 256, 1024),
    (8, 1, 256, 512),
    (4, 8, 32, 64),
    (64, 2, 128, 256),
    (8, 16, 128, 256),
    (1, 100, 32, 64),
    (32, 100, 16, 8),
    (256, 20, 32, 32),
    (32, 50, 64, 128),
    (16, 8, 256, 1024),
)
_GPU = ((32, 100, 64, 128), (64, 200, 256, 256))


def _named(*sizes: int) -> Shape:
    return Shape("x".join(map(str, sizes)), *sizes)


@dataclasses.dataclass(frozen=True)
class Settings:
    quick: bool = False
    full: bool = False
    only: tuple[str, ...] = ()
    medium: Shape = Shape("medium", 32, 100, 64, 128)
    wide: Shape = Shape("wide", 64, 100, 128, 256)
    sweep: tuple[Shape, ...] = tuple(_named(*sizes) for sizes in _SWEEP)
    gpu: tuple[Shape, ...] = tuple(_named(*sizes) for sizes in _GPU)
    rounds: int = 5
    # An even number, so that each build runs first equally often.
    job_rounds: int = 2
    turn_seconds: float = 0.08
    sweep_turn_seconds: float = 0.015
    # A pause before each turn lets the other worker's threads go idle.
    pause_seconds: float = 0.02
    fit_rounds: int = 2
    fit_epochs: int = 2
    fit_sentences: int = 2000


DEFAULT = Settings()
QUICK = Settings(
    quick=True,
    medium=Shape("medium", 3, 6, 4, 5),
    wide=Shape("wide", 4, 6, 4, 6),
    sweep=(_named(2, 3, 4, 5),),
    gpu=(_named(3, 6, 4, 5),),
    rounds=2,
    job_rounds=1,
    turn_seconds=0.0,
    sweep_turn_seconds=0.0,
    pause_seconds=0.0,
    fit_rounds=1,
    fit_epochs=1,
    fit_sentences=40,
)
