"""A checkout whose release is a tiny stand-in for Keras."""

import hashlib
import io
import shutil
import tarfile
import zipfile

from integration_tests import checkouts
from integration_tests.checkouts import PROJECT
from integration_tests.checkouts import git

LAYER = "keras/src/layer.py"
FEATURE = "keras/src/feature.py"
FEATURE_TEST = "keras/src/feature_test.py"
LINES = "".join(f"line_{number} = {number}\n" for number in range(30))
DESCRIPTION = """\
Add a feature

# Why, naïvely

| a | b |
|---|---|"""
FIRST = "patches/0001-Add-a-feature.patch"
SECOND = "patches/0002-Extend-it.patch"
_PYPROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "keras"
version = "{}"
dependencies = ["keras-test-dependency"]

[tool.setuptools.package-dir]
"" = "."
"keras" = "keras/api"
"keras.src" = "keras/src"
"""


class Checkout:
    """Lives in `home`, with its own cache and a directory for pip's index."""

    def __init__(self, home):
        self.home = home
        self.root = home / "checkout"
        self.tree = self.root / "build" / "tree"
        self.index = home / "index"
        self.env = {
            "XDG_CACHE_HOME": home / "cache",
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": self.index.as_uri(),
            "KERAS_RELEASE_ARCHIVE": home / "release.tar.gz",
        }

    @classmethod
    def empty(cls, home):
        checkout = cls(home)
        checkouts.copy_from_root(
            checkout.root, "tools", "pip_build.py", "LICENSE", "setup.cfg"
        )
        (checkout.root / "keras_cudnn").mkdir()
        (checkout.root / "keras_cudnn/__main__.py").write_text(
            "def main(): print('first')\n"
        )
        checkout.index.mkdir()
        builder = PROJECT.setuptools
        (checkout.index / builder.filename).write_bytes(builder.read())
        with zipfile.ZipFile(
            checkout.index / "keras_test_dependency-1-py3-none-any.whl", "w"
        ) as wheel:
            info = "keras_test_dependency-1.dist-info"
            wheel.writestr("dependency.py", "")
            wheel.writestr(f"{info}/RECORD", "")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\n")
            wheel.writestr(
                f"{info}/METADATA",
                "Metadata-Version: 2.1\nName: keras-test-dependency\n"
                "Version: 1\n",
            )
        checkout.pin_release("1.0")
        return checkout

    @classmethod
    def with_two_patches(cls, home):
        """The second patch changes a file that the first one adds."""
        checkout = cls.empty(home)
        checkout.run("--edit")
        checkout.commit(
            DESCRIPTION,
            {
                LAYER: LINES.replace("= 5\n", "= 'hook'\n"),
                FEATURE: LINES,
                FEATURE_TEST: "def test_nothing(): ...\n",
            },
        )
        checkout.commit(
            "Extend it",
            {
                FEATURE: LINES.replace("= 20\n", "= 'extended'\n"),
                "keras/src/extra/[new] file.py": "extra = True\n",
            },
        )
        checkout.run("--save")
        return checkout

    def copy(self, home):
        shutil.copytree(self.home, home)
        return Checkout(home)

    def pin_release(self, version, layer=LINES):
        files = {
            "PKG-INFO": (
                f"Metadata-Version: 2.1\nName: keras\nVersion: {version}\n"
                "Requires-Dist: keras-test-dependency\n"
            ),
            "pyproject.toml": _PYPROJECT.format(version),
            "keras.egg-info/top_level.txt": "keras\n",
            "keras/api/__init__.py": f"__version__ = '{version}'\n",
            "keras/src/__init__.py": "",
            LAYER: layer,
        }
        archive = self.env["KERAS_RELEASE_ARCHIVE"]
        with tarfile.open(archive, "w:gz") as tar:
            for name, text in files.items():
                member = tarfile.TarInfo(f"keras-{version}/{name}")
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
        digest = hashlib.sha256(archive.read_bytes()).hexdigest()
        settings = (checkouts.ROOT / "pyproject.toml").read_text()
        settings = settings.replace(f'"{PROJECT.version}"', f'"{version}"')
        settings = settings.replace(PROJECT.release.sha256, digest)
        (self.root / "pyproject.toml").write_text(settings)

    def run(self, *arguments, **options):
        script = self.root / "pip_build.py"
        return checkouts.python(
            script, *arguments, cwd=self.home, env=self.env, **options
        )

    def error(self, *arguments):
        """Expects a short error that leaves the checkout as it was."""
        before = self.state()
        output = self.run(*arguments, succeeds=False)
        assert output.startswith("error: "), output
        assert "Traceback" not in output
        assert len(output.splitlines()) <= 10
        assert self.state() == before
        return output

    def state(self):
        files = checkouts.contents(self.root)
        return {k: v for k, v in files.items() if "/.git/" not in k}

    def stored(self):
        return {
            path: content
            for path, content in self.state().items()
            if path.startswith(("keras/", "patches/"))
        }

    def commit(self, message, files):
        """Commits `files` in the editing tree. `None` deletes a file."""
        for name, content in files.items():
            path = self.tree / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content.encode())
        git(self.tree, "add", "--all")
        git(self.tree, "commit", "--allow-empty", "--message", message)

    def replace(self, name, old, new):
        path = self.root / name
        text = path.read_text(encoding="utf-8")
        assert old in text
        path.write_text(text.replace(old, new), encoding="utf-8")

    def build(self, *arguments):
        return checkouts.wheel_contents(self.run(*arguments).splitlines()[-1])
