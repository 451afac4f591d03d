"""Keeps the CPU paths from making a forked process hang.

GNU OpenMP's threads do not survive a fork, yet the child waits for them in its
first parallel op. oneDNN uses those threads on any input, and our loops use
them on smaller inputs than the generic loop does. So the threads are ended
before a fork, and each process starts new ones when it needs them. If that is
not possible, the child does without the fast paths.
"""

import ctypes
import os

import torch

_OMP_PAUSE_SOFT = 1
_has_lost_threads = False
_has_ended_threads = False


def may_use_threads() -> bool:
    """False if a parallel op might wait for threads that a fork has lost."""
    return not _has_lost_threads or torch.get_num_threads() == 1


def _end_threads() -> bool:
    # Ending lost threads would hang too. A limit of one thread may be there
    # because they were lost before Keras was imported.
    if _has_lost_threads or torch.get_num_threads() == 1:
        return False
    # This function is new in OpenMP 5. It returns 0 if it succeeds.
    pause = getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)
    return pause is not None and pause(_OMP_PAUSE_SOFT) == 0


def _before_fork() -> None:
    global _has_ended_threads
    _has_ended_threads = _end_threads()


def _in_child() -> None:
    global _has_lost_threads
    _has_lost_threads = not _has_ended_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
