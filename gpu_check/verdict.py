"""Judges what each stage answered. A stage that proves nothing has failed."""

import collections
from typing import Any

from gpu_check.processes import Answer


def judge_tests(shares: list[Answer]) -> dict[str, Any]:
    problems = [share.error for share in shares if share.error]
    passed, skipped = 0, collections.Counter[str]()
    for share in shares:
        for name, test in (share.value or {}).items():
            if test["outcome"] == "passed":
                passed += 1
            elif test["outcome"] == "skipped" and "GPU" not in test["reason"]:
                skipped[test["reason"]] += 1
            else:
                problems.append(f"{name} {test['outcome']}: {test['reason']}")
    if not passed:
        problems.append("No test passed.")
    return {"passed": passed, "skipped": skipped, "problems": problems}


def judge_traces(answer: Answer) -> dict[str, Any]:
    problems = [answer.error] if answer.error else []
    for trace in answer.value or []:
        if not trace["passed"]:
            events = trace["forward"] + trace["backward"]
            problems.append(f"{trace['case']}: cuDNN's events are {events}.")
    return {"traces": answer.value, "problems": problems}


def judge_timings(answer: Answer, device: str) -> dict[str, Any]:
    """Fails on an error or a wrong result. Slowness is only reported."""
    problems = [answer.error] if answer.error else []
    for row in answer.value or []:
        name = " ".join(row["labels"].values())
        if not row["passed"]:
            problems.append(f"{name}: {row['failures']}")
        if row["device"] != device:
            problems.append(f"{name} ran on the {row['device']}.")
    return {"rows": answer.value, "problems": problems}
