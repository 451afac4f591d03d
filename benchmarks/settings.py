"""How large and how long a run is."""

import dataclasses

from benchmarks.cases import Shape


@dataclasses.dataclass(frozen=True)
class Settings:
    quick: bool = False
    small: Shape = Shape("small", 1, 200, 32, 64)
    medium: Shape = Shape("medium", 32, 100, 64, 128)
    large: Shape = Shape("large", 64, 50, 256, 512)
    rounds: int = 7
    turn_seconds: float = 0.08
    # Lets the last worker's OpenMP or Eigen threads stop spinning.
    pause_seconds: float = 0.02
    fit_rounds: int = 3
    fit_epochs: int = 3
    fit_sentences: int = 2000
    report_layers: int = 100

    @property
    def shapes(self) -> list[Shape]:
        if self.quick:
            return [self.medium]
        return [self.small, self.medium, self.large]


FULL = Settings()
QUICK = Settings(
    quick=True,
    medium=Shape("medium", 3, 6, 4, 5),
    rounds=2,
    turn_seconds=0.0,
    pause_seconds=0.0,
    fit_rounds=1,
    fit_epochs=1,
    fit_sentences=40,
    report_layers=2,
)
