#!/usr/bin/env bash
# Usage: shell/benchmark.sh [--quick] [--backends NAME...] [--sections NAME...]
#                           [--full] [--only WORD...] [--rounds N] [--output DIR]
# Sets up .venv, then times this build against stock Keras and torch.nn.
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"

set_up requirements.txt
# No cd, so that a relative --output starts from the caller's directory.
PYTHONPATH=$root exec "$python" -m benchmarks "$@"
