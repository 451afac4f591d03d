"""Has pip download one archive, with the user's settings for its index."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from tools.errors import PatchSetError
from tools.errors import listing

# This often runs inside a build that another installer started. That installer
# steers the build with variables of its own, whose names change, and which
# would steer our pip too. So only these are passed on.
_INHERITED = (
    # How pip reaches an index.
    "PIP_* *_PROXY SSL_* OPENSSL_* *_CA_BUNDLE NETRC "
    # What keyring and its helpers need to log in to a private index.
    "*KEYRING* DBUS_* ARTIFACTS_* AWS_* AZURE_* CLOUDSDK_* GOOGLE_* VSS_* "
    # What Python needs to start, and to find the user's files.
    "PATH HOME USER LOGNAME XDG_* TMPDIR LANG LC_* LD_* DYLD_* PYTHONHOME "
    "PYTHONUTF8 "
    # The same on Windows.
    "*APPDATA *PROFILE PATHEXT PROGRAMDATA SYSTEM* TEMP TMP USERNAME WINDIR"
).split()
_OVERRIDES = {
    # Despite its name, this one belongs to the outer build.
    "PIP_BUILD_TRACKER": "",
    # These govern what the user installs, and we install nothing. To pip, a
    # space is an empty list, while an empty value leaves its files in charge.
    "PIP_BUILD_CONSTRAINT": " ",
    "PIP_CHECK_BUILD_DEPENDENCIES": "0",
    "PIP_CONSTRAINT": " ",
    "PIP_REQUIRE_VIRTUALENV": "0",
}
_OPTIONS = """
    --no-deps --no-binary=keras --only-binary=setuptools --no-build-isolation
    --disable-pip-version-check --no-input --quiet --retries=2
""".split()
# pip keeps a source distribution only after asking its build backend for the
# metadata. This stands in for setuptools and answers from PKG-INFO, so that a
# download builds nothing and fetches nothing else.
_METADATA_BACKEND = """\
import os, shutil

def prepare_metadata_for_build_wheel(directory, config_settings=None):
    info = os.path.join(directory, "keras.dist-info")
    os.mkdir(info)
    shutil.copy("PKG-INFO", os.path.join(info, "METADATA"))
    return "keras.dist-info"
"""
_SETTINGS = (
    "This download follows pip's configuration and variables, such as "
    "PIP_INDEX_URL, but not the installer's command line or uv's settings."
)
_OFFLINE = (
    "To build without a download, name a copy of the release with --release "
    "FILE or KERAS_RELEASE_ARCHIVE, with the pinned setuptools wheel beside it."
)


def download(requirement: str, sha256: str) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        pin, log, out, backend = (
            Path(directory, name)
            for name in ("pin.txt", "pip.log", "out", "setuptools")
        )
        # Given the hash, pip checks it before it opens the archive.
        pin.write_text(f"{requirement} --hash=sha256:{sha256}\n")
        log.touch()
        backend.mkdir()
        (backend / "__init__.py").touch()
        (backend / "build_meta.py").write_text(_METADATA_BACKEND)
        result = subprocess.run(
            [sys.executable, "-P", "-m", "pip", "download", *_OPTIONS]
            + [f"--requirement={pin}", f"--dest={out}", f"--log={log}"],
            env=_environment(directory),
            capture_output=True,
            errors="replace",
        )
        if result.returncode:
            cause = _cause(result.stderr, log.read_text("utf-8", "replace"))
            raise PatchSetError(
                f"Cannot download {requirement}, because {cause}\n{_OFFLINE}"
            )
        (archive,) = out.iterdir()
        return archive.read_bytes()


def _environment(backend_directory: str) -> dict[str, str]:
    pip = importlib.util.find_spec("pip")
    if not (pip and pip.origin):
        raise PatchSetError(
            f"Downloading needs pip, and {sys.executable} has none. Add it "
            f"with `python -m ensurepip`.\n{_OFFLINE}"
        )
    inherited = {
        name: value
        for name, value in os.environ.items()
        if any(fnmatchcase(name.upper(), pattern) for pattern in _INHERITED)
    }
    path = os.pathsep.join(
        [backend_directory, str(Path(pip.origin).parents[1])]
    )
    return inherited | _OVERRIDES | {"PYTHONPATH": path}


def _cause(errors: str, log: str) -> str:
    """Says why pip failed, in words that can follow "because"."""
    if "DO NOT MATCH THE HASHES" in errors:
        hashes = re.findall(r"(?:Expected sha256|Got) +\w+", errors)
        return f"the file on the index has the wrong SHA-256:{listing(hashes)}"
    if "No matching distribution" not in errors:
        lines = list(filter(str.strip, errors.splitlines()))
        return f"pip failed:{listing(lines[-6:])}"
    # pip treats an index that it cannot read as an empty one, and tells the
    # difference only in its log. A 404 does mean that there is no such project.
    unread = re.findall(r"Could not fetch URL (.*) - skipping", log)
    if unread := [line for line in unread if "404 Client Error" not in line]:
        return f"pip cannot read its index:{listing(unread)}\n{_SETTINGS}"
    places = re.findall(r"(?:Looking in \w+|Ignoring indexes): .*", log)
    return f"pip's index does not offer it.{listing(places)}\n{_SETTINGS}"
