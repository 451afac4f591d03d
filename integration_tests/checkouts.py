"""Helpers that run the tooling as a user does, in throw-away checkouts."""

import importlib.util
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from integration_tests import warm
from tools.project import ROOT
from tools.project import Project
from tools.project import unpack_importable

PROJECT = Project.load()
_GIT_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_EDITOR": "true",
}


def run(*command, cwd=None, env=None, succeeds=True):
    """Runs `command`, checks its exit status and returns all its output."""
    inherited = {
        key: value
        for key, value in os.environ.items()
        if key != "PYTHONPATH" and not key.startswith("GIT_")
    }
    result = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=inherited | {key: str(value) for key, value in (env or {}).items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (result.returncode == 0) == succeeds, result.stdout
    return result.stdout


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=t@example.invalid"]
    return run(
        "git", *identity, *arguments, cwd=directory, env=_GIT_ENVIRONMENT
    ).strip()


def commit_everything(directory):
    """Makes `directory` a repository with one commit."""
    git(directory, "init")
    git(directory, "add", "--all")
    git(directory, "commit", "--message=Start")


def copy_from_root(destination, *names):
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, destination / name)


def contents(directory):
    """Maps the relative path of each file under `directory` to its bytes."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def wheel_contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def package_only(files):
    packages = ("keras/", "keras_cudnn/")
    return {k: v for k, v in files.items() if k.startswith(packages)}


def link_libraries(libraries):
    """Fills a folder with what the command needs besides Keras."""
    libraries.mkdir(exist_ok=True)
    for name in ("h5py", "numpy", "rich"):
        folder = Path(importlib.util.find_spec(name).origin).parent
        for path in folder, folder.with_name(f"{name}.libs"):
            if path.exists() and not (libraries / path.name).exists():
                (libraries / path.name).symlink_to(path)
    return libraries


def unpack_release(directory):
    """Writes stock Keras to `directory`, importable in place."""
    unpack_importable(PROJECT, directory)


def assert_tests_pass(file, backend):
    """Runs a file of this directory with pytest, in a process of `backend`."""
    warm.python(
        *("-m", "pytest", "-q", "--tb=short", f"integration_tests/{file}"),
        backend=backend,
        cwd=ROOT,
    )
