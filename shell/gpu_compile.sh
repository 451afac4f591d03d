#!/usr/bin/env bash
# Usage: shell/gpu_compile.sh [jax] [jax-newest] [tensorflow]
# Compiles models for an NVIDIA GPU, which needs no GPU, and checks the result.
# The compilers are large, so each framework gets an environment under build/.
# jax-newest needs Python 3.12 or newer; NEWEST_PYTHON picks the interpreter.
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"
cd "$root"
unset PYTHONPATH

known=(requirements-gpu-compile-*.txt)
known=("${known[@]#requirements-gpu-compile-}")
known=("${known[@]%.txt}")
(($#)) || set -- "${known[@]}"
for name in "$@"; do
    [[ " ${known[*]} " == *" $name "* ]] ||
        fail "There is no framework '$name'. Choose from: ${known[*]}."
done

# JAX loads its CUDA compiler without the libraries that would run the code.
export JAX_PLATFORMS=cpu JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1
status=0
for name in "$@"; do
    venv=$root/build/gpu-compile-$name
    python=$venv/bin/python
    backend=${name%-newest}
    interpreter=${PYTHON:-python3}
    [[ $name == "$backend" ]] || interpreter=${NEWEST_PYTHON:-python3.12}
    PYTHON=$interpreter set_up "requirements-gpu-compile-$name.txt"
    KERAS_BACKEND=$backend "$python" -m pytest -q \
        "integration_tests/${backend}_gpu_compile_test.py" || status=1
done
exit "$status"
