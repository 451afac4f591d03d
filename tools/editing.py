"""The editing loop between the stored series and the git tree build/tree."""

import hashlib
import json
from pathlib import Path

from tools import history
from tools.assemble import commit_release
from tools.assemble import commit_series
from tools.errors import PatchSetError
from tools.errors import listing
from tools.files import LITTER
from tools.files import Files
from tools.files import encode
from tools.files import write_atomically
from tools.files import write_files
from tools.git import GitError
from tools.git import Repository
from tools.git import temporary_repository
from tools.project import Project
from tools.series import ORDER_PATH
from tools.series import Series
from tools.series import parse_order
from tools.series import read_stored

# In build/tree/.git: what both sides held after the last --edit or --save.
_LAST_SYNC = "last-sync.json"
IMPORT_SHIM = '''\
"""Makes this tree importable in place. Not part of any patch."""

import os as _os

# The wheel has the content of api/ at the root of the package.
__path__.append(_os.path.join(_os.path.dirname(__file__), "api"))

from keras.api import *  # noqa: E402, F403
from keras.api import __version__  # noqa: E402
'''


def edit(project: Project) -> None:
    """Creates the tree, or brings it up to date with the stored series."""
    series = Series.load(project.root)
    tree = _open_tree(project) if project.tree.exists() else None
    if tree and _history_digest(tree) != _last_sync(tree)[0]:
        raise PatchSetError(
            f"{project.tree} has commits that are not saved. Run --save, or "
            "move the tree away to start again from keras/ and patches/."
        )
    project.tree.parent.mkdir(exist_ok=True)
    with temporary_repository(project.tree.parent) as fresh:
        commit_series(fresh, project.release, series, history.commit_message)
        if tree is None:
            _prepare_for_people(fresh)
            tree = Repository(fresh.path.rename(project.tree))
        elif _history_digest(fresh) != _history_digest(tree):
            # In place, so that other branches and stashes survive.
            tree.run("reset", "--hard", _fetch(tree, fresh))
    _record_sync(project, tree)


def save(project: Project) -> list[str]:
    """Stores the tree's commits, and returns a line per file changed."""
    tree = _open_tree(project)
    with temporary_repository() as pristine:
        commit_release(pristine, project.release)
        if pristine.content_id("HEAD") != tree.content_id(tree.commits()[0]):
            raise PatchSetError(
                f"The first commit in {project.tree} is not {project.release}."
                " If pyproject.toml names a new release, run --rebase."
            )
    old = read_stored(project.root)
    new = history.read_series(tree).to_stored(old.get(ORDER_PATH))
    _refuse_to_overwrite_edits(_last_sync(tree)[1], old, new)

    changed = {path: new[path] for path in new if new[path] != old.get(path)}
    removed = sorted(old.keys() - new.keys())
    for path in removed:
        _remove(project.root, path)
    write_files(project.root, changed)
    _record_sync(project, tree)
    return [f"wrote {path}" for path in sorted(changed)] + [
        f"removed {path}" for path in removed
    ]


def rebase(project: Project) -> None:
    """Replays the tree's patches on the release that is now pinned."""
    tree = _open_tree(project)
    old_release = tree.commits()[0]
    with temporary_repository() as pristine:
        commit_release(pristine, project.release)
        tree.run("tag", "--force", "release", _fetch(tree, pristine))
    try:
        tree.run("rebase", "--onto", "release", old_release)
    except GitError:
        conflicts = tree.run("diff", "--name-only", "--diff-filter=U")
        if not conflicts:
            raise
        raise PatchSetError(
            f"A patch conflicts with {project.release} in:"
            f"{listing(conflicts.splitlines())}\nResolve that in "
            f"{project.tree}, run `git rebase --continue` there, then --save."
        ) from None


def _open_tree(project: Project) -> Repository:
    """The tree, provided that all work in it is committed on a branch."""
    tree = Repository(project.tree)
    if not project.tree.exists():
        raise PatchSetError(f"There is no {project.tree}. Run --edit first.")
    if not (tree.git_dir / _LAST_SYNC).is_file():
        raise PatchSetError(
            f"{project.tree} was not made by --edit. Move it away."
        )
    unfinished = ("rebase-merge", "rebase-apply", "sequencer", "MERGE_HEAD")
    if any((tree.git_dir / name).exists() for name in unfinished):
        raise PatchSetError(
            f"A rebase, merge or cherry-pick is under way in {project.tree}. "
            "Finish or abort it."
        )
    # Saving from an earlier commit would drop the patches after it.
    if not tree.run("branch", "--show-current"):
        raise PatchSetError(
            f"HEAD is detached in {project.tree}. Switch to a branch."
        )
    if status := tree.run("status", "--porcelain", "--untracked-files=all"):
        raise PatchSetError(
            f"{project.tree} has uncommitted changes. Commit or discard "
            f"them:{listing(status.splitlines())}"
        )
    return tree


def _prepare_for_people(tree: Repository) -> None:
    (tree.path / "keras" / "__init__.py").write_text(IMPORT_SHIM)
    excluded = ["/keras/__init__.py", *LITTER, ""]
    (tree.git_dir / "info" / "exclude").write_text("\n".join(excluded))
    # By default, rewording a commit would delete its Markdown headings.
    tree.run("config", "core.commentChar", ";")
    tree.run("config", "core.autocrlf", "false")


def _fetch(tree: Repository, source: Repository) -> str:
    tree.run("fetch", "--no-tags", str(source.path), "HEAD")
    return tree.run("rev-parse", "FETCH_HEAD")


def _refuse_to_overwrite_edits(
    synced: dict[str, str], old: Files, new: Files
) -> None:
    now, after = _file_digests(old), _file_digests(new)
    edited = [
        path
        for path in sorted(synced.keys() | now.keys())
        if now.get(path) not in (synced.get(path), after.get(path))
    ]
    if edited:
        raise PatchSetError(
            "Saving would undo changes made outside build/tree "
            f"to:{listing(edited)}\nIf the tree has nothing new, run --edit. "
            "Otherwise see 'Changes on both sides' in docs/patches.md."
        )


def _remove(root: Path, name: str) -> None:
    path = root / name
    path.unlink()
    for directory in path.parents:
        if directory == root or any(directory.iterdir()):
            break
        directory.rmdir()


def _record_sync(project: Project, tree: Repository) -> None:
    tree.run("tag", "--force", "release", tree.commits()[0])
    state = [_history_digest(tree), _file_digests(read_stored(project.root))]
    write_atomically(tree.git_dir / _LAST_SYNC, encode(json.dumps(state)))


def _last_sync(tree: Repository) -> tuple[str, dict[str, str]]:
    commits, files = json.loads((tree.git_dir / _LAST_SYNC).read_bytes())
    return commits, files


def _history_digest(tree: Repository) -> str:
    """Covers contents and messages, but not authors or dates."""
    commits = [(tree.content_id(c), tree.message(c)) for c in tree.commits()]
    return hashlib.sha256(encode(repr(commits))).hexdigest()


def _file_digests(stored: Files) -> dict[str, str]:
    digests = {
        path: f"{hashlib.sha256(content).hexdigest()} {executable}"
        for path, (content, executable) in stored.items()
    }
    # Saving keeps the comments, so only the order itself can be lost.
    return digests | {ORDER_PATH: " ".join(parse_order(stored.get(ORDER_PATH)))}
