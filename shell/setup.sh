# Sourced by the other scripts here.

root=$(CDPATH= cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
python=$venv/bin/python

export OPENVINO_TELEMETRY_OPTOUT=1
export TF_CPP_MIN_LOG_LEVEL=${TF_CPP_MIN_LOG_LEVEL:-2}
# Compiling every module of every framework would double the time to install.
# So Python compiles each at its first import, and must be free to keep it.
unset PYTHONDONTWRITEBYTECODE

fail() {
    echo "error: $*" >&2
    exit 1
}

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        echo "$output" | tail -n 30 >&2
        exit 1
    }
}

find_python() {
    base=${PYTHON:-python3}
    "$base" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
        fail "'$base' is not Python 3.11 or newer. Set PYTHON to one that is."
}

create_venv() {
    find_python
    quietly "$base" -m venv "$venv"
}

# set_up REQUIREMENTS_FILE: gives .venv those packages and the current wheel.
set_up() (
    cd "$root"
    unset PYTHONPATH
    [[ -x $python && -x $venv/bin/pip ]] || create_venv

    local stamp=$venv/.installed-$1 pins
    pins=$(cat requirements*.txt)
    if [[ ! -f $stamp || $(<"$stamp") != "$pins" ]]; then
        echo "Installing $1 into ${venv#"$root"/} ..." >&2
        quietly "$python" -m pip install --no-compile --requirement "$1"
        echo "$pins" >"$stamp"
    fi

    if ! "$python" -m tools.installed 2>/dev/null; then
        echo "Installing the patched Keras into ${venv#"$root"/} ..." >&2
        quietly "$python" pip_build.py --install
    fi
)
