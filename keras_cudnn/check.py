"""Checks each file once, and prints what there is to say about a model.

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
from keras_cudnn.folders import Find
from keras_cudnn.results import FAILED
from keras_cudnn.results import PASSED
from keras_cudnn.results import Result
from keras_cudnn.results import skipped
from keras_cudnn.results import unreadable
from keras_cudnn.source.check import SourceChecker

_NOTHING = {
    None: "no model, script or notebook",
    "models": "no model",
    "source": "no script or notebook",
}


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
        self.source = SourceChecker(options)

    def check_all(self, finds: dict[str, list[Find]]) -> list[Result]:
        """Takes what was found at each path, and returns the files' results."""
        # Links and overlapping folders may lead to one file many times.
        was_checked = {
            (os.path.realpath(path), ""): True
            for path, found in finds.items()
            if found and found[0].is_named
        }
        results = []
        for path, found in finds.items():
            has_any = False
            for find in found:
                # What is skipped under one name may be checked under another.
                key = (os.path.realpath(find.path), find.why_skipped)
                if find.is_named or key not in was_checked:
                    result = self._check_find(find, is_alone=len(finds) == 1)
                    was_checked[key] = bool(result) or find.is_source
                    results += [result] if result else []
                has_any |= was_checked[key]
            if not (has_any or self.options.skip_non_models):
                what = _NOTHING[self.options.only]
                error = f"Cannot read {path!r}: it holds {what}."
                results.append(unreadable(path, error))
        self.source.show_totals()
        return results

    def _check_find(self, find: Find, is_alone: bool) -> Result:
        if find.why_unreadable:
            error = f"Cannot read {find.path!r}: {find.why_unreadable}"
            return unreadable(find.path, error)
        if find.why_skipped:
            return skipped(find.path, find.why_skipped)
        if find.is_source:
            return self.source.check(find.path, may_skip=not find.is_named)
        if find.is_named:
            return self.check(find.path, shows_name=not is_alone)
        return self.check(find.path, shows_name=True, may_skip=True)

    def check(
        self, file: str, shows_name: bool = False, may_skip: bool = False
    ) -> Result:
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
                return skipped(file, "it holds no model.")
            return unreadable(file, str(error))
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
