"""What a report says about padding that is read as data."""

from keras.src.utils.cudnn_report.findings import Findings
from keras.src.utils.cudnn_report.lost_masks import LostMask
from keras.src.utils.cudnn_report.phrases import join


def lines(report: Findings) -> list[str]:
    by_fix: dict[str, list[LostMask]] = {}
    for lost in report.lost_masks:
        by_fix.setdefault(lost.fix, []).append(lost)
    found = []
    for fix, group in by_fix.items():
        ends = join(report.short_name(lost.ends_at) for lost in group)
        readers = join(
            report.short_name(lost.read_by or "the loss and metrics")
            for lost in group
        )
        found.append(
            f"The mask ends at {ends}, so padding is read as data by "
            f"{readers}. {fix} Cost: padded rows give other results."
        )
    if report.masks_not_followed:
        names = join(map(report.short_name, report.masks_not_followed))
        found.append(
            f"Not examined: a mask cannot be followed through {names}. Check "
            "that a row gives the same result with and without padding."
        )
    return found


def next_step(report: Findings) -> str | None:
    if report.lost_masks:
        return "keep the padding out of the results, as said under Padding."
    if report.masks_not_followed:
        return "check what was not examined, as said under Padding."
    return None
