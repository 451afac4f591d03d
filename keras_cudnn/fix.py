"""Converts a saved model, for `keras-cudnn FILE --fix OUT`.

The converter's modules are imported inside the functions, since they come with
the whole of Keras only if a model has to be loaded.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from keras_cudnn import framework
from keras_cudnn import loading
from keras_cudnn import output
from keras_cudnn import rules
from keras_cudnn.check import Checker
from keras_cudnn.rules import CommandError


def run(options: argparse.Namespace) -> dict[str, Any]:
    """Returns the check of the file that was written, and what was done."""
    output.check_path(Path(options.files[0]), Path(options.fix), options.force)
    with rules.without_framework():
        if _read(options).is_edited and options.sample is None:
            return _fix(options, options.backend or framework.assume())
    if why := framework.why_keras_cannot_start():
        what = "--sample" if options.sample else "--fix on this kind of file"
        raise CommandError(
            f"{what} needs the patched Keras and a framework, but {why}. Run "
            "`uvx --from PATCH_SET --with jax keras-cudnn ...`, where "
            "PATCH_SET is the checkout or its git URL."
        )
    framework.start_keras()
    return _fix(options, options.backend)


def _read(options: argparse.Namespace) -> Any:
    from keras.src.utils.cudnn_convert import files
    from keras.src.utils.cudnn_report import config_reader
    from keras.src.utils.cudnn_report import saved_architecture

    source = Path(options.files[0])
    try:
        saved = files.SavedFile(saved_architecture.from_file(source))
        why = saved.why_not_convertible(options.weights is not None)
    except config_reader.UnreadableModelError as error:
        raise CommandError(str(error)) from error
    except files.DAMAGE as error:
        raise _damaged(source, error) from error
    if options.weights is not None and saved.format != "json":
        why = "--weights goes with to_json() output, which this file is not."
    elif options.sample and not why and (what := saved.missing_code()):
        why = f"--sample has to run the model, but {what}. Leave --sample out."
    if why:
        raise loading.refusal(source, why)
    return saved


def _fix(options: argparse.Namespace, backend: str | None) -> dict[str, Any]:
    saved, target = _read(options), Path(options.fix)
    with output.draft_of(target) as draft:
        if saved.is_edited:
            result = _edit(saved, draft, options)
        else:
            result = loading.convert(saved, draft, options)
        if result.has_moved:
            raise loading.refusal(saved.path, result.notes[0])
        # A mere copy of a blocked file would pass for a fixed one.
        is_written = not (saved.is_edited and result.fixed_nothing)
        if is_written:
            if os.path.lexists(target):
                result.notes.insert(
                    0, f"The earlier {options.fix!r} was replaced."
                )
            output.publish(draft, saved.path, target, options.force)
    _show(result, saved, options, is_written)
    checker = Checker(options, backend, shows_reports=False)
    check = checker.check(options.fix if is_written else options.files[0])
    return check | {
        "source": str(saved.path),
        "written": is_written,
        "conversion": result.to_dict(),
    }


def _edit(saved: Any, draft: Path, options: argparse.Namespace) -> Any:
    from keras.src.utils.cudnn_convert import archive
    from keras.src.utils.cudnn_convert import files
    from keras.src.utils.cudnn_convert.plan import Plan
    from keras.src.utils.cudnn_convert.result import Conversion
    from keras.src.utils.cudnn_convert.stock_keras import StockKeras
    from keras.src.utils.cudnn_report import saved_architecture
    from keras.src.utils.cudnn_report.nvidia_gpu import NvidiaGpu

    try:
        stock = StockKeras(
            Plan(saved.root, options.retrain), saved.is_new_to_stock
        )
        archive.write(saved.path, draft, stock)
        new = saved_architecture.from_file(draft)
    except files.DAMAGE as error:
        if output.is_full(error):
            raise
        raise _damaged(saved.path, error) from error
    # Which backend is assumed makes no difference to the blockers that remain.
    result = Conversion.of(stock, new, NvidiaGpu("torch"))
    if saved.root.entry.get("compile_config") and not result.keeps_predictions:
        result.notes.append(
            "The optimizer starts again at step 0, so Keras will warn that it "
            "skips loading the optimizer's variables."
        )
    if options.sample is not None:
        loading.compare(result, saved, draft, options)
    return result


def _damaged(source: Path, error: BaseException) -> CommandError:
    cause = f"it lacks {error}" if type(error) is KeyError else str(error)
    why = f"it is damaged ({cause[:200]}). Download, copy or save it again."
    return loading.refusal(source, why)


def _show(
    result: Any, saved: Any, options: argparse.Namespace, is_written: bool
) -> None:
    from keras.src.utils.cudnn_convert import advice
    from keras.src.utils.cudnn_report import views

    page = result.outline()
    ending = f"Saved as {options.fix!r}." if is_written else "Wrote no file."
    if not (saved.is_edited or result.changes):
        ending = f"Saved in Keras 3's format, as {options.fix!r}."
    page = page._replace(title=f"{page.title} {ending}")
    if not (saved.is_edited or result.changes or result.remaining):
        page = page._replace(next_step="Next: use the new model.")
    if result.can_retrain:
        target = Path(options.fix)
        if os.path.lexists(target):
            target = advice.unused_name(target, "retrained")
        weights = options.weights and Path(options.weights)
        command = advice.command(saved.path, target, weights, retrain=True)
        page = page._replace(
            next_step=f"Next: convert and fine-tune it: {command}"
        )
    if not (options.json or options.quiet):
        views.show(page)
        sys.stdout.flush()
    elif not options.json:
        for line in [page.title] * result.fixed_nothing + result.notes:
            print(views.printable(line), file=sys.stderr)
