#!/usr/bin/env bash
# Usage: [PYTHON=INTERPRETER] shell/gpu.sh [OPTION...]
# Checks the series on an NVIDIA GPU, and prints a table. See docs/gpu.md.
# It uses that interpreter's own frameworks, and installs nothing into it.
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"

find_python
# No cd, so that a relative --output starts from the caller's directory.
PYTHONPATH=$root exec "$base" -P -m gpu_check "$@"
