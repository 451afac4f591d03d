#!/usr/bin/env bash
# Usage: shell/test.sh [JOB...]
# Sets up .venv, then runs the named jobs (default: all), two at a time.
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"

# Lint reports at once. Then the longest first, to keep both cores busy.
all_jobs=(lint integration tensorflow jax torch numpy types)

check() {
    case $1 in
        lint)
            local status=0
            ruff check . || status=1
            ruff format --check . && return "$status"
            ;;
        types)
            local path paths=()
            for path in pip_build.py tools keras benchmarks examples; do
                [[ ! -e $path ]] || paths+=("$path")
            done
            mypy "${paths[@]}"
            ;;
        integration) pytest -q integration_tests ;;
        *) KERAS_BACKEND=$1 pytest -q keras ;;
    esac
}

# Prints a job's output in one piece, so that two jobs do not interleave.
run_job() {
    local log=$logs/$1.log verdict=passed
    check "$1" >"$log" 2>&1 || verdict=FAILED
    printf '\n=== %s %s in %s s ===\n%s\n' \
        "$1" "$verdict" "$SECONDS" "$(<"$log")"
    printf '%-12s %s: %s\n' "$1" "$verdict" "$(tail -n 1 "$log")" \
        >>"$logs/summary"
    [[ $verdict == passed ]]
}

for job in "$@"; do
    [[ " ${all_jobs[*]} " == *" $job "* ]] ||
        fail "There is no job '$job'. Choose from: ${all_jobs[*]}."
done
(($#)) || set -- "${all_jobs[@]}"

set_up requirements.txt
cd "$root"
unset PYTHONPATH KERAS_BACKEND
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
export logs KERAS_HOME=$logs/keras-home PATH=$venv/bin:$PATH
export -f check run_job

echo "Running: $*"
status=0
printf '%s\n' "$@" | xargs -n 1 -P 2 bash -c 'run_job "$1"' - || status=1
printf '\n=== summary after %s s ===\n%s\n' "$SECONDS" "$(<"$logs/summary")"
exit "$status"
