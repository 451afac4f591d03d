#!/usr/bin/env bash
# Usage: shell/test.sh [JOB...]
# Sets up .venv, then runs the named jobs (default: all), two at a time.
# `integration` stands for `series stock programs tooling`.
# Two more jobs test the tree after every patch, on every backend, if named:
#   prefixes      the patch's own test files, and a rotating share of the others
#   all-prefixes  every test, which takes hours
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"

# Lint comes first for quick feedback. The others go from the longest to the
# shortest, so that both cores stay busy until the end.
all_jobs=(lint tensorflow stock jax series programs torch tooling numpy types)

check() {
    local series=integration_tests/series_test.py
    local tooling=(integration_tests/{build,install,types,wheel}_test.py)
    # These run together, because they share the processes of stock Keras.
    local stock=(integration_tests/{differential,export,memory}_test.py
        integration_tests/{traced_graph,consumers,converted_files}_test.py)
    case $1 in
        lint)
            local status=0
            ruff check . || status=1
            ruff format --check . && return "$status"
            ;;
        types) python -m tools.typecheck ;;
        series) pytest -q "$series" ;;
        stock) pytest -q "${stock[@]}" ;;
        tooling) pytest -q "${tooling[@]}" ;;
        programs)
            pytest -q integration_tests keras_cudnn --ignore="$series" \
                "${stock[@]/#/--ignore=}" "${tooling[@]/#/--ignore=}"
            ;;
        prefixes-*)
            pytest -q "$series" -m exhaustive -k "a_share and on_${1##*-}"
            ;;
        all-prefixes-*)
            pytest -q "$series" -m exhaustive -k "every_test and on_${1##*-}"
            ;;
        *) KERAS_BACKEND=$1 pytest -q keras ;;
    esac
}

# Prints a job's output in one piece, so that two jobs do not interleave.
run_job() {
    local log=$logs/$1.log verdict=passed
    # Jobs do not share this cache, since one could read a half-written file.
    export JAX_COMPILATION_CACHE_DIR=$logs/$1.jax-cache
    check "$1" >"$log" 2>&1 || verdict=FAILED
    printf '\n=== %s %s in %s s ===\n%s\n' \
        "$1" "$verdict" "$SECONDS" "$(<"$log")"
    printf '%-12s %s: %s\n' "$1" "$verdict" "$(tail -n 1 "$log")" \
        >>"$logs/summary"
    [[ $verdict == passed ]]
}

(($#)) || set -- "${all_jobs[@]}"
jobs=()
for job in "$@"; do
    case $job in
        integration) jobs+=(series stock programs tooling) ;;
        prefixes | all-prefixes) jobs+=("$job"-{tensorflow,jax,torch,numpy}) ;;
        *)
            [[ " ${all_jobs[*]} " == *" $job "* ]] ||
                fail "There is no job '$job'." \
                    "Choose from: ${all_jobs[*]} integration prefixes" \
                    "all-prefixes."
            jobs+=("$job")
            ;;
    esac
done
set -- "${jobs[@]}"

set_up requirements.txt
cd "$root"
unset PYTHONPATH KERAS_BACKEND
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
export logs KERAS_HOME=$logs/keras-home PATH=$venv/bin:$PATH
# Each job has one core, and the tests' arrays are too small to need more.
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1
# The tests run each compiled program only once, so compiling is what takes the
# time. XLA's older code generator needs about half as long as its default one.
export XLA_FLAGS=${XLA_FLAGS:---xla_backend_optimization_level=0 \
--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true \
--xla_cpu_multi_thread_eigen=false}
# Stock Keras and this build give JAX the same programs, and so do many tests.
export JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0
export JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES=-1
# Otherwise each op of those programs records Python's whole stack.
export JAX_TRACEBACK_IN_LOCATIONS_LIMIT=0
# No test needs the plug-ins that other packages bring, which load slowly.
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
export -f check run_job

echo "Running: $*"
status=0
printf '%s\n' "$@" | xargs -n 1 -P 2 bash -c 'run_job "$1"' - || status=1
printf '\n=== summary after %s s ===\n%s\n' "$SECONDS" "$(<"$logs/summary")"
exit "$status"
