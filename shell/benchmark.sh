#!/usr/bin/env bash
# Usage: shell/benchmark.sh [--quick] [--backends NAME...] [--sections NAME...]
#                           [--full] [--only WORD...] [--rounds N] [--output DIR]
#                           [--tree DIR]
# Sets up .venv, then times this build against stock Keras and torch.nn.
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"

set_up requirements.txt
# Whichever build first imported a module would be charged for compiling it.
# A few files, which nothing imports, are not valid in this version of Python.
"$python" -m compileall -qq -j 0 "$venv/lib" || true
# No cd, so that a relative --output starts from the caller's directory.
PYTHONPATH=$root exec "$python" -m benchmarks "$@"
