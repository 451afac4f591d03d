"""Checks saved models, and prints what there is to say about each.

The report's modules are imported inside the functions, since the caller first
decides whether they come with the whole of Keras or without a framework.
"""

import argparse
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from keras_cudnn import folders

PASSED, FAILED, UNREADABLE = 0, 1, 2


class Checker:
    def __init__(
        self,
        options: argparse.Namespace,
        backend: str | None,
        shows_reports: bool = True,
    ) -> None:
        """With no `backend`, it asks this machine, so Keras must be running."""
        self.options, self.backend = options, backend
        self.shows_reports = shows_reports and not (
            options.json or options.quiet
        )
        self.has_shown_machine = False

    def check_all(self, paths: list[str]) -> list[dict[str, Any]]:
        """Returns a result for each file named, and for each model found."""
        named = {path for path in paths if not self._is_searched(path)}
        # Links and overlapping folders may lead to one model many times.
        was_checked = {(os.path.realpath(path), ""): True for path in named}
        results = []
        for path in paths:
            if path in named:
                results.append(self.check(path, shows_name=len(paths) > 1))
                continue
            has_model = False
            for find in folders.search(path):
                # What is skipped under one name may be checked under another.
                key = (os.path.realpath(find.path), find.why_skipped)
                if key not in was_checked:
                    result = self._check_find(find)
                    was_checked[key] = bool(result)
                    results += [result] if result else []
                has_model |= was_checked[key]
            if not (has_model or self.options.skip_non_models):
                error = f"Cannot read {path!r}: it holds no model."
                results.append(_unreadable(path, error))
        return results

    def _is_searched(self, path: str) -> bool:
        if self.options.skip_non_models:
            return os.path.lexists(path)
        return os.path.isdir(path)

    def _check_find(self, find: folders.Find) -> dict[str, Any]:
        if find.why_unreadable:
            error = f"Cannot read {find.path!r}: {find.why_unreadable}"
            return _unreadable(find.path, error)
        if find.why_skipped:
            return _skipped(find.path, find.why_skipped)
        return self.check(find.path, shows_name=True, may_skip=True)

    def check(
        self, file: str, shows_name: bool = False, may_skip: bool = False
    ) -> dict[str, Any]:
        """Returns the result as data, which is empty for a skipped file."""
        from keras.src.utils.cudnn_report import config_reader

        try:
            report = self._report(file)
        except config_reader.UnreadableModelError as error:
            # Other HDF5 files are checkpoints or data sets. A checkpoint may
            # also be half written, or not yet fetched by Git LFS.
            if may_skip and (
                config_reader.ONLY_WEIGHTS in str(error)
                or folders.has_weights_suffix(file)
            ):
                return _skipped(file, "it holds no model.")
            return _unreadable(file, str(error))
        if self.shows_reports and shows_name:
            print(f"\n==> {file!r} <==", flush=True)
        status = PASSED
        for failure in self._failures(file, report):
            status = FAILED
            # Unless the command is quiet, its report gives the reasons.
            text = failure if self.options.quiet else failure.splitlines()[0]
            print(f"{file!r}: {text}", file=sys.stderr)
        if self.shows_reports:
            self._show(report)
        return {"file": file, "status": status, **report.to_dict()}

    def _report(self, file: str) -> Any:
        from keras.src.utils.cudnn_report import saved_architecture
        from keras.src.utils.cudnn_report.nvidia_gpu import NvidiaGpu
        from keras.src.utils.cudnn_report.report import CudnnReport

        if self.backend:
            root = saved_architecture.from_file(Path(file))
            return CudnnReport(root, NvidiaGpu(self.backend))
        from keras.src.utils.cudnn_report.explain import explain_cudnn

        return explain_cudnn(Path(file))

    def _show(self, report: Any) -> None:
        from keras.src.utils.cudnn_report import outline
        from keras.src.utils.cudnn_report import views

        page = outline.of(report)
        if self.has_shown_machine:
            page.sections.pop(outline.MACHINE, None)
        self.has_shown_machine |= outline.MACHINE in page.sections
        views.show(page)
        sys.stdout.flush()

    def _failures(self, file: str, report: Any) -> list[str]:
        from keras.src.utils.cudnn_report import outline
        from keras.src.utils.cudnn_report.views import printable

        failures = []
        with warnings.catch_warnings(record=True, action="always") as notices:
            try:
                report.raise_if_incompatible(strict=self.options.strict)
            except NotImplementedError as error:
                failures.append(str(error))
        # The report repeats the plain gate's warning, but not the strict one's.
        is_repeated = self.shows_reports and not self.options.strict
        for notice in [] if is_repeated else notices:
            print(f"{file!r}: {notice.message}", file=sys.stderr)
        is_in_doubt = report.lost_masks or report.masks_not_followed
        if self.options.fail_on_lost_masks and is_in_doubt:
            unsure = "may read padding as data: a part was not examined"
            what = "reads padding as data" if report.lost_masks else unsure
            lines = [f"'{report.name}' {what}."]
            lines += [f"  - {line}" for line in outline.padding_lines(report)]
            failures.append("\n".join(map(printable, lines)))
        return failures


def _skipped(file: str, why: str) -> dict[str, Any]:
    print(f"Skipped {file!r}: {why}", file=sys.stderr)
    return {}


def _unreadable(file: str, error: str) -> dict[str, Any]:
    print(error, file=sys.stderr)
    return {"file": file, "status": UNREADABLE, "error": error}
