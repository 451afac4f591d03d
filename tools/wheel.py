"""Packs the patched Keras as a wheel.

Keras is pure Python and its release carries its finished metadata, so this
needs no setuptools, works offline, and gives the same bytes every time.
"""

import base64
import csv
import hashlib
import io
import re
import zipfile
from pathlib import Path

from tools.assemble import patched_package
from tools.errors import PatchSetError
from tools.files import encode
from tools.files import is_test
from tools.files import write_atomically
from tools.project import Project
from tools.series import Series

# In the wheel's .dist-info: tells whether an installed copy is current.
DIGEST_NAME = "SOURCE_DIGEST"
_WHEEL = b"""\
Wheel-Version: 1.0
Generator: pip_build.py
Root-Is-Purelib: true
Tag: py3-none-any
"""


def build_wheel(project: Project, directory: Path) -> Path:
    series = Series.load(project.root)
    contents = {
        installed_path(path): file.content
        for path, file in patched_package(project.release, series).items()
        if not is_test(path)
    }
    if "keras/__init__.py" not in contents:
        raise PatchSetError(
            f"{project.release} has no keras/api/__init__.py. Adapt "
            "tools/wheel.py to its layout."
        )
    name = f"keras-{project.wheel_version}"
    info = f"{name}.dist-info"
    contents |= {
        f"{info}/METADATA": metadata(project),
        f"{info}/WHEEL": _WHEEL,
        f"{info}/top_level.txt": b"keras\n",
        f"{info}/LICENSE": (project.root / "LICENSE").read_bytes(),
        f"{info}/{DIGEST_NAME}": encode(source_digest(project, series)),
    }
    contents[f"{info}/RECORD"] = _record(contents, f"{info}/RECORD")
    wheel = directory / f"{name}-py3-none-any.whl"
    write_atomically(wheel, _zip(contents))
    return wheel


def installed_path(path: str) -> str:
    """Keras installs the content of keras/api at the root of the package."""
    return re.sub("^keras/api/", "keras/", path)


def metadata(project: Project) -> bytes:
    return re.sub(
        rb"(?m)^Version: .*",
        encode(f"Version: {project.wheel_version}"),
        project.release.files()["PKG-INFO"].content,
        count=1,
    )


def source_digest(project: Project, series: Series) -> str:
    """Covers all that shapes the wheel's code, and needs no release."""
    sources = (
        project.wheel_version,
        project.release.sha256,
        [patch.hunks for patch in series.patches],
        {
            path: file.content
            for path, file in series.added.items()
            if not is_test(path)
        },
    )
    return hashlib.sha256(encode(repr(sources))).hexdigest()


def _record(contents: dict[str, bytes], own_path: str) -> bytes:
    record = io.StringIO()
    writer = csv.writer(record, lineterminator="\n")
    for path, content in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
        encoded = digest.decode().rstrip("=")
        writer.writerow([path, f"sha256={encoded}", len(content)])
    writer.writerow([own_path, "", ""])
    return encode(record.getvalue())


def _zip(contents: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, content in contents.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
