"""Points from a report to the converter, where that would help."""

import pathlib
import shlex

from keras.src.backend.common import cudnn
from keras.src.utils.cudnn_report.verdict import Findings
from keras.src.utils.cudnn_report.verdict import LayerReport


def next_step(report: Findings, blocked: list[LayerReport]) -> str | None:
    codes = {
        blocker.code
        for entry in blocked
        if entry.path not in report.in_custom_code
        for blocker in entry.blockers
    }
    call = cudnn.converter_call(codes)
    if call is None:
        return None
    retrains = "retrain" in call
    path = pathlib.PurePath(report.file or "")
    # The command needs weights, and cannot load a class of the user's.
    if report.file and path.suffix != ".json" and not report.in_custom_code:
        fixed = str(path.parent / f"{path.stem or 'model'}-cudnn.keras")
        words = ["keras-cudnn", report.file, "--fix", fixed]
        call = shlex.join(words + ["--retrain"] * retrains)
    aim = "convert and fine-tune it" if retrains else "convert it"
    return f"{aim}: {call}"
