"""The editing loop between patches/ and the git repository build/tree."""

import contextlib
import hashlib
import json
import os
import shutil
from pathlib import Path

from tools import series
from tools.errors import PatchSetError
from tools.errors import listing
from tools.git import git
from tools.project import IMPORT_SHIM
from tools.project import Project

# The tree's HEAD, and the stored files that it accounts for, as of the last
# --edit or --save. Whatever differs from that is somebody's unsaved work.
_SYNCED = ".git/synced.json"


def edit(project: Project) -> None:
    """Creates the tree, or brings it up to date with patches/."""
    tree = project.tree
    head, known = _last_sync(tree) if tree.exists() else (None, {})
    if head and head != git(tree, "rev-parse", "HEAD"):
        raise PatchSetError(
            f"{tree} has commits that are not saved. Run --save, or move the "
            "tree away to start again from patches/."
        )
    with series.assembled(project, project.patches) as fresh:
        mirror = _digests(series.added_files(fresh))
        if head:  # In place, so that other branches and stashes survive.
            git(tree, "reset", "--hard", _fetch(tree, fresh))
        else:
            (fresh / "keras/__init__.py").write_text(IMPORT_SHIM)
            (fresh / ".git/info").mkdir()
            excluded = "\n".join(["/keras/__init__.py", *series.LITTER, ""])
            (fresh / ".git/info/exclude").write_text(excluded)
            # By default, rewording a commit deletes its Markdown headings.
            git(fresh, "config", "core.commentChar", ";")
            git(fresh, "config", "core.autocrlf", "false")
            tree.parent.mkdir(exist_ok=True)
            shutil.move(fresh, tree)
    # A direct edit under keras/ is in no patch, so it stays unaccounted for.
    accounted = {
        name: digest
        for name, digest in _digests(_stored(project)).items()
        if name.startswith("patches/")
        or digest in (mirror.get(name), known.get(name))
    }
    _record_sync(tree, accounted)


def save(project: Project) -> list[str]:
    """Stores the tree's commits, and returns a line per file changed."""
    _, known = _last_sync(project.tree)
    with series.assembled(project, []) as scratch:
        tip = _fetch(scratch, project.tree)
        if git(scratch, "diff", "--name-only", _root(scratch, tip), "release"):
            raise PatchSetError(
                f"The first commit in {project.tree} is not Keras "
                f"{project.version}. After pinning a new release, run --rebase."
            )
        new = series.format_patches(scratch, tip) | series.added_files(scratch)
    old = _stored(project)
    changed, now = series.differences(old, new), _digests(old)
    if edited := [
        name
        for name in changed
        if now.get(name) != known.get(name)
        and (name in now or name.startswith("patches/"))
    ]:
        raise PatchSetError(
            f"Saving would undo changes made outside build/tree to:"
            f"{listing(edited)}\nTake in a change to patches/ with --edit. "
            "keras/ is only a mirror: commit the change in build/tree, then "
            "delete the file here."
        )
    for name in changed:
        path = project.root / name
        if name in new:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(new[name])
        else:
            path.unlink()
            with contextlib.suppress(OSError):
                os.removedirs(path.parent)
    _record_sync(project.tree, _digests(new))
    return [f"{'wrote' if n in new else 'removed'} {n}" for n in changed]


def rebase(project: Project) -> None:
    """Replays the tree's commits on the release that is pinned."""
    tree = project.tree
    _last_sync(tree)
    with series.assembled(project, []) as pristine:
        git(tree, "tag", "--force", "release", _fetch(tree, pristine))
    try:
        git(tree, "rebase", "--onto", "release", _root(tree, "HEAD"))
    except PatchSetError:
        conflicts = git(tree, "diff", "--name-only", "--diff-filter=U")
        if not conflicts:
            raise
        raise PatchSetError(
            f"A patch conflicts with Keras {project.version} in:"
            f"{listing(conflicts.splitlines())}\nResolve that in {tree}, run "
            "`git rebase --continue` there, then --save."
        ) from None


def _last_sync(tree: Path) -> tuple[str, dict[str, str]]:
    """Also checks that all work in the tree is committed on a branch."""
    unfinished = ("rebase-merge", "rebase-apply", "sequencer", "MERGE_HEAD")
    if not tree.exists():
        problem = "does not exist. Run --edit first."
    elif not (tree / _SYNCED).is_file():
        problem = "was not made by --edit, or by an older one. Move it away."
    elif any((tree / ".git" / name).exists() for name in unfinished):
        problem = "has a rebase, merge or `git am` under way. Finish it."
    elif not git(tree, "branch", "--show-current"):
        problem = "has a detached HEAD. Switch to a branch."
    elif status := git(tree, "status", "--short", "--untracked-files=all"):
        problem = f"has uncommitted changes:{listing(status.splitlines())}"
    else:
        return json.loads((tree / _SYNCED).read_text())
    raise PatchSetError(f"{tree} {problem}")


def _record_sync(tree: Path, digests: dict[str, str]) -> None:
    git(tree, "tag", "--force", "release", _root(tree, "HEAD"))
    head = git(tree, "rev-parse", "HEAD")
    (tree / _SYNCED).write_text(json.dumps([head, digests]))


def _stored(project: Project) -> dict[str, bytes]:
    patches = {f"patches/{p.name}": p.read_bytes() for p in project.patches}
    return patches | series.read_files(project.root, "keras")


def _digests(files: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(files[name]).hexdigest() for name in files}


def _fetch(tree: Path, source: Path) -> str:
    git(tree, "fetch", "--no-tags", source, "HEAD")
    return git(tree, "rev-parse", "FETCH_HEAD")


def _root(tree: Path, tip: str) -> str:
    return git(tree, "rev-list", "--max-parents=0", "--first-parent", tip)
