"""Answers the driver's requests, which come pickled on standard input."""

import os
import pickle
import sys
import warnings

from benchmarks.worker.failures import summarize


def main() -> None:
    # The frameworks print, even on import. Keep that out of the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    from benchmarks.worker.service import RECORDED_ERRORS
    from benchmarks.worker.service import Service

    # Keras warns on every call that is given a mask.
    warnings.filterwarnings("ignore", message=".*mask", category=UserWarning)
    service = Service()
    while True:
        try:
            request, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        failure = reply = None
        try:
            reply = getattr(service, request)(*arguments)
        except RECORDED_ERRORS as error:
            failure = summarize(error)
        pickle.dump((failure, reply), replies)
        replies.flush()


if __name__ == "__main__":
    main()
