import os
import subprocess
import sys
import textwrap


def run_python(source: str, **environment: str) -> str:
    """Runs `source` in a new interpreter, for settings read at start-up."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    if result.returncode:
        raise RuntimeError(f"The script failed:\n{result.stderr[-4000:]}")
    return result.stdout.strip()
