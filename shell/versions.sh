#!/usr/bin/env bash
# Usage: shell/versions.sh [FRAMEWORK==VERSION...]
# Tests the series on the oldest and the newest frameworks, each in an
# environment under build/ that is deleted afterwards. The old versions need
# Python 3.11 (PYTHON), and JAX from 0.11 needs 3.12 or newer (NEWEST_PYTHON).
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"
cd "$root"
unset PYTHONPATH

# Each framework begins with the oldest on which stock Keras runs an LSTM.
(($#)) || set -- jax=={0.4.30,0.5.3,0.7.2,0.12.2} \
    tensorflow=={2.12.0,2.16.1} torch=={2.5.0,2.11.0,2.16.0}
for pin in "$@"; do
    [[ $pin =~ ^(jax|tensorflow|torch)==[0-9.]+$ ]] ||
        fail "'$pin' is not jax, tensorflow or torch with ==VERSION."
done

venv=$root/build/version
python=$venv/bin/python
trap 'rm -rf "$venv"' EXIT
export UV_CACHE_DIR=${UV_CACHE_DIR:-$venv/cache}

check() (
    local backend=${1%%=*} layers=keras/src/layers/rnn/glue words=
    local packages=("$1" hypothesis pytest scipy)
    local tests=("keras/src/backend/$backend" "$layers/same_answer_test.py")
    case $1 in
        # Before 0.5 the kernel cannot be simulated.
        jax==0.4.*)
            words="not (shard or Simulated or Limits or Backward or is_timed)"
            ;;
        # These tests call jax.shard_map.
        jax==0.5.*) words="not shard" ;;
        jax==*) tests+=("$layers/multi_device_test.py") ;;
        # It lacks private functions, so only the loop runs.
        tensorflow==2.12.*)
            tests=("$layers"/{same_answer,plain_cells}_test.py)
            words="not (Simulated or skips_the_generic_loop)"
            packages+=("numpy<2" "jax<0.4.15")
            ;;
        # Its converter aborts on any Keras 3 model, and tf.custom_gradient
        # keeps every graph alive.
        tensorflow==2.16.*) words="not (tflite or outlive)" ;;
        # Their compilers cannot trace even a stock layer as one graph.
        torch==2.5.*) words="not compiled_graph" ;;
        torch==2.11.*)
            tests+=("$layers/dispatch_gpu_test.py")
            words="not compiled_graph"
            ;;
        torch==*) tests+=("$layers/dispatch_gpu_test.py") ;;
    esac
    [[ $1 != jax==0.1[1-9].* ]] || PYTHON=${NEWEST_PYTHON:-python3.12}
    rm -rf "$venv"
    create_venv
    quietly "$python" -m pip install "$(grep ^uv== requirements.txt)"
    wheel=$("$python" pip_build.py) || exit
    # An old TensorFlow asks for Keras 2.
    echo "keras @ file://${wheel// /%20}" >"$venv/override.txt"
    quietly "$python" -m uv pip install --override "$venv/override.txt" \
        "$wheel" "${packages[@]}"
    KERAS_BACKEND=$backend "$python" -m pytest -q -m "not gpu" -k "$words" \
        "${tests[@]}"
)

failed=()
for pin in "$@"; do
    echo "=== $pin ==="
    check "$pin" || failed+=("$pin")
done
((${#failed[@]} == 0)) || fail "These failed: ${failed[*]}."
echo "These passed: $*."
