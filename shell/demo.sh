#!/usr/bin/env bash
# Usage: [KERAS_BACKEND=NAME] shell/demo.sh [FILE... [OPTION...]]
# Sets up one backend and the patched Keras, then runs examples/demo.py.
# With arguments, that is the keras-cudnn command: see --help.
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"

export KERAS_BACKEND=${KERAS_BACKEND:-jax}
case $KERAS_BACKEND in
    jax | numpy) set_up requirements-jax.txt ;;
    tensorflow | torch | openvino) set_up "requirements-$KERAS_BACKEND.txt" ;;
    *) fail "KERAS_BACKEND is '$KERAS_BACKEND'." \
        "Use jax, tensorflow, torch, numpy or openvino." ;;
esac

exec "$python" "$root/examples/demo.py" "$@"
