"""A first install, with nothing cached: each installer, and each failure.

Only the two versions of pip come from the real index. The rest is served here.
"""

import http.server
import json
import os
import re
import shutil
import socket
import sys
import threading
from pathlib import Path

import pytest

import keras
from integration_tests import checkouts
from integration_tests.checkouts import PROJECT
from integration_tests.checkouts import package_only
from integration_tests.checkouts import python
from integration_tests.synthetic import Checkout
from tools.errors import PatchSetError
from tools.pip_download import download
from tools.project import Project

# The oldest came with Python 3.11.0. The newest is not pinned, so that a
# release of pip that breaks the install fails here before it fails for users.
PIPS = {"oldest": "pip==22.3", "newest": "pip"}
RELEASE = "keras-1.0.tar.gz"


@pytest.fixture(scope="module")
def pips(tmp_path_factory):
    """Maps each age to a folder with that pip's wheel, and its content."""
    folders = {age: tmp_path_factory.mktemp(age) for age in PIPS}
    for age, folder in folders.items():
        python("-m", "pip", "download", f"--dest={folder}", PIPS[age])
        shutil.unpack_archive(next(folder.glob("*.whl")), folder, "zip")
    return folders


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    checkout = Checkout.with_two_patches(tmp_path_factory.mktemp("template"))
    shutil.rmtree(checkout.tree)
    shutil.move(checkout.env["KERAS_RELEASE_ARCHIVE"], checkout.index / RELEASE)
    shutil.rmtree(checkout.env["XDG_CACHE_HOME"], ignore_errors=True)
    checkouts.commit_everything(checkout.root)
    return checkout


@pytest.fixture
def checkout(pips, template, tmp_path, monkeypatch):
    """Also makes this process a new user's, whose only index is a folder."""
    checkout = template.copy(tmp_path / "a home")
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(
            ("KERAS_RELEASE_", "PIP_", "PIPX_", "PRE_COMMIT", "UV_", "XDG_")
        ):
            monkeypatch.delenv(name)
    settings = {
        "HOME": checkout.home,
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": 1,
        "PIP_FIND_LINKS": checkout.index.as_uri(),
        "PIP_NO_INDEX": 1,
        "UV_FIND_LINKS": checkout.index.as_uri(),
        "UV_OFFLINE": 1,
        "UV_PYTHON": sys.executable,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    return checkout


def offer(checkout, pip):
    """Puts a pip on the index, from where the build gets its own."""
    shutil.copy(next(pip.glob("*.whl")), checkout.index)


def new_environment(checkout, pip):
    """Returns the bin folder of a virtual environment with only `pip`."""
    offer(checkout, pip)
    venv = checkout.home / "venv"
    python("-m", "venv", "--without-pip", venv)
    (site,) = venv.glob("lib/*/site-packages")
    (site / "pip").symlink_to(pip / "pip")
    return venv / "bin"


def offer_the_real_release(checkout, release):
    (checkout.index / PROJECT.release.filename).write_bytes(release)


@pytest.fixture(scope="module")
def release():
    return PROJECT.release.read()


def address(checkout, route):
    return checkout.root if route == "path" else f"git+{checkout.root.as_uri()}"


class TestInstallers:
    def test_the_real_checkout(self, pips, checkout, source, release, wheel):
        offer_the_real_release(checkout, release)
        programs = new_environment(checkout, pips["newest"])
        install = programs / "python", "-m", "pip", "install", "--no-compile"
        checkouts.run(*install, "--no-deps", ".", cwd=source)
        (site,) = programs.parent.glob("lib/*/site-packages")
        expected = package_only(checkouts.wheel_contents(wheel))
        assert package_only(checkouts.contents(site)) == expected
        version = checkouts.run(programs / "keras-cudnn", "--version")
        assert version.strip() == PROJECT.wheel_version

    @pytest.mark.parametrize(
        "age, route", [("oldest", "path"), ("oldest", "git"), ("newest", "git")]
    )
    def test_pip(self, pips, checkout, age, route):
        if age == "oldest" and sys.version_info >= (3, 12):
            pytest.skip("That pip does not start on this Python.")
        programs = new_environment(checkout, pips[age])
        install = programs / "python", "-m", "pip", "install"
        checkouts.run(*install, address(checkout, route))
        assert checkouts.run(programs / "keras-cudnn") == "first\n"

    @pytest.mark.parametrize("tool, route", [("pip", "path"), ("uv", "git")])
    def test_pipx(self, pips, checkout, tool, route):
        offer(checkout, pips["newest"])
        install = "-m", "pipx", "install", f"--backend={tool}"
        python(*install, address(checkout, route))
        command = checkout.home / ".local/bin/keras-cudnn"
        assert checkouts.run(command) == "first\n"

    def test_uvx(self, pips, checkout):
        offer(checkout, pips["newest"])
        uvx = "-m", "uv", "tool", "run", "--quiet"
        assert python(*uvx, "--from", checkout.root, "keras-cudnn") == "first\n"

    def test_pre_commit(self, pips, checkout, source, release, tmp_path):
        offer(checkout, pips["newest"])
        offer_the_real_release(checkout, release)
        work = tmp_path / "work"
        work.mkdir()
        blocked = keras.Sequential(
            [keras.Input((3, 2)), keras.layers.GRU(2, "relu")]
        )
        blocked.save_weights(work / "a.weights.h5")
        (work / "a.weights.h5").rename(work / "checkpoint.h5")
        (work / "config.json").write_text('{"epochs": 3}')
        (work / ".pre-commit-config.yaml").write_text(
            f"repos:\n- repo: {source.as_uri()}\n"
            f"  rev: {checkouts.git(source, 'rev-parse', 'HEAD')}\n"
            "  hooks: [id: keras-cudnn, id: keras-cudnn-source]\n"
        )
        checkouts.commit_everything(work)
        libraries = checkouts.link_libraries(tmp_path / "libraries")
        options = {
            "cwd": work,
            "env": {
                "PIP_NO_DEPS": 1,
                "PIP_COMPILE": 0,
                "PYTHONPATH": libraries,
            },
        }
        run = "-m", "pre_commit", "run", "--all-files", "--verbose"
        assert "Skipped 'checkpoint.h5'" in python(*run, **options)

        python("-m", "pre_commit", "install", **options)
        identity = "-c", "user.name=Test", "-c", "user.email=t@example.invalid"
        commit = "git", *identity, "commit", "--message=Train"
        script = "from keras import layers\nlayers.LSTM(8{})\n"
        (work / "train.py").write_text(script.format(""))
        checkouts.git(work, "add", "--all")
        checkouts.run(*commit, **options)
        head = checkouts.git(work, "rev-parse", "HEAD")
        slow = script.format(", recurrent_dropout=0.2")
        (work / "train.py").write_text(slow)
        cells = [{"cell_type": "code", "source": slow}]
        (work / "notes.ipynb").write_text(json.dumps({"cells": cells}))
        checkouts.git(work, "add", "--all")
        output = checkouts.run(*commit, **options, succeeds=False)
        assert "train.py:2:1: [recurrent_dropout]" in output
        assert "notes.ipynb:cell 1:2:1: [recurrent_dropout]" in output
        assert re.findall("hook id: (.*)", output) == ["keras-cudnn-source"]
        assert checkouts.git(work, "rev-parse", "HEAD") == head

        blocked.save(work / "unzipped", zipped=False)
        blocked.save(work / "zipped.keras")
        blocked.save(work / "old.h5")
        (work / "old.h5").rename(work / "OLD.H5")
        (work / "layers.json").write_text(blocked.to_json())
        blocked.save(tmp_path / "elsewhere.keras")
        (work / "link.keras").symlink_to(tmp_path / "elsewhere.keras")
        checkouts.git(work, "add", "--all")
        output = python(*run, **options, succeeds=False)
        assert "exit code: 1" in output
        failed = re.findall(r"^'(.*?)': ", output, re.MULTILINE)
        names = "OLD.H5 layers.json link.keras unzipped zipped.keras"
        assert failed == names.split()


class Index(http.server.BaseHTTPRequestHandler):
    """Serves the release, as an index or a proxy. /403/ answers with a 403."""

    def do_GET(self):
        self.server.requests.append(self.path)
        if (status := self.path.split("/")[1]).isdigit():
            return self.send_error(int(status))
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        is_file = self.path.endswith(RELEASE)
        page = f'<a href="{RELEASE}">{RELEASE}</a>'.encode()
        self.wfile.write(self.server.release if is_file else page)


@pytest.fixture
def server(checkout, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Index) as server:
        server.url = f"http://user:secret@127.0.0.1:{server.server_port}"
        server.release = (checkout.index / RELEASE).read_bytes()
        server.requests = []
        monkeypatch.delenv("PIP_FIND_LINKS")
        monkeypatch.delenv("PIP_NO_INDEX")
        monkeypatch.setenv("PIP_INDEX_URL", server.url)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def closed():
    """An address that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield "127.0.0.1:{1}".format(*reserved.getsockname())


@pytest.fixture(params=PIPS)
def fetch(request, pips, checkout, monkeypatch):
    """Downloads the release with each pip."""
    if request.param == "oldest" and sys.version_info >= (3, 12):
        pytest.skip("That pip does not start on this Python.")
    monkeypatch.delitem(sys.modules, "pip", raising=False)
    monkeypatch.syspath_prepend(pips[request.param])
    sha256 = Project.load(checkout.root).release.sha256
    return lambda requirement="keras==1.0": download(requirement, sha256)


def failure(fetch, *arguments):
    with pytest.raises(PatchSetError) as error:
        fetch(*arguments)
    assert "secret" not in str(error.value)
    return str(error.value)


class TestDownload:
    def test_follows_the_users_index_and_proxy_but_not_their_install_rules(
        self, fetch, server, closed, tmp_path, monkeypatch
    ):
        monkeypatch.chdir(tmp_path)
        Path("pins.txt").write_text("keras<1\n")
        Path("pip.conf").write_text(
            f"[global]\nindex-url = http://{closed}/mine\nonly-binary = :all:\n"
            "constraint = pins.txt\nbuild-constraint = pins.txt\n"
        )
        monkeypatch.delenv("PIP_INDEX_URL")
        monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
        monkeypatch.setenv("http_proxy", server.url)
        assert fetch() == server.release
        page = f"http://{closed}/mine/keras/"
        assert server.requests == [page, page + RELEASE]

    def test_inherits_only_the_users_settings(
        self, checkout, tmp_path, monkeypatch
    ):
        (tmp_path / "pip").mkdir()
        (tmp_path / "pip/__init__.py").write_text(
            "import os, sys; sys.exit(' '.join(k for k in os.environ "
            "if os.environ[k] == 'set'))"
        )
        monkeypatch.delitem(sys.modules, "pip", raising=False)
        monkeypatch.syspath_prepend(tmp_path)
        users = "PIP_CERT REQUESTS_CA_BUNDLE SSL_CERT_FILE no_proxy NETRC"
        builds = "PEP517_BACKEND_PATH PIP_BUILD_TRACKER PYTHONPATH _ANY ANY"
        for name in f"{users} {builds}".split():
            monkeypatch.setenv(name, "set")
        message = failure(download, "keras==1.0", "0")
        assert "because pip failed" in message
        assert set(message.splitlines()[1].split()) == set(users.split())

    def test_unreachable_index(self, fetch, server, closed, monkeypatch):
        monkeypatch.setenv("PIP_INDEX_URL", f"http://user:secret@{closed}")
        message = failure(fetch)
        assert "cannot read its index" in message
        assert "Connection refused" in message

    def test_refused_login(self, fetch, server, monkeypatch):
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/403")
        message = failure(fetch)
        assert "cannot read its index" in message
        assert "Forbidden" in message

    def test_version_not_on_the_index(self, fetch, server, monkeypatch):
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{server.url}/404")
        message = failure(fetch, "keras==2.0")
        assert "keras==2.0, because pip's index does not offer it" in message
        assert f":{server.server_port}" in message

    def test_wrong_hash(self, fetch, server, checkout):
        server.release = b"something else"
        message = failure(fetch)
        assert "wrong SHA-256" in message
        assert Project.load(checkout.root).release.sha256 in message
