"""Keeps patches/ and the editable git repository build/tree in step."""

import contextlib
import os
import shutil
from pathlib import Path

from tools import series
from tools.errors import PatchSetError
from tools.errors import listing
from tools.git import git
from tools.project import IMPORT_SHIM
from tools.project import Project

# This file records the tree's HEAD and the patches' digest as they were at the
# last --edit or --save. It shows which of the two has changed since.
_SYNCED = ".git/synced"


def edit(project: Project) -> None:
    """Creates the tree, or brings it up to date with patches/."""
    tree = project.tree
    if tree.exists() and _last_sync(tree)[0] != git(tree, "rev-parse", "HEAD"):
        raise PatchSetError(
            f"{tree} has commits that are not saved. Run --save, or move the "
            "tree away to start again from patches/."
        )
    with series.assembled(project, project.patches) as fresh:
        if tree.exists():
            # Resetting the existing tree keeps its branches and stashes.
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
    _record_sync(project)


def save(project: Project) -> list[str]:
    """Stores the tree's commits, and returns a line per file changed."""
    if _last_sync(project.tree)[1] != project.digest():
        raise PatchSetError(
            "patches/ has changed, and saving would undo that. Run --edit."
        )
    with series.assembled(project, []) as scratch:
        tip = _fetch(scratch, project.tree)
        if git(scratch, "diff", "--name-only", _root(scratch, tip), "release"):
            raise PatchSetError(
                f"The first commit in {project.tree} is not Keras "
                f"{project.version}. After pinning a new release, run --rebase."
            )
        new = series.format_patches(scratch, tip) | series.added_files(scratch)
        new[series.EDITS] = series.edits(scratch)
    mirror = series.read_files(project.root, "keras")
    stored = [*project.patches, *project.root.glob(series.EDITS)]
    old = mirror | {
        p.relative_to(project.root).as_posix(): p.read_bytes() for p in stored
    }
    changed = series.differences(old, new)
    at_risk = [name for name in changed if name in mirror]
    if edited := [n for n in at_risk if not _has_seen(project.tree, old[n])]:
        raise PatchSetError(
            f"Saving would undo edits to:{listing(edited)}\nkeras/ is only a "
            "mirror. Commit the edit in build/tree, then delete the file here."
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
    _record_sync(project)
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
        if conflicts := git(tree, "diff", "--name-only", "--diff-filter=U"):
            raise PatchSetError(
                f"A patch conflicts with Keras {project.version} in:"
                f"{listing(conflicts.splitlines())}\nResolve that in {tree}, "
                "run `git rebase --continue` there, then --save."
            ) from None
        raise


def _last_sync(tree: Path) -> list[str]:
    """Returns the recorded HEAD and digest.

    Raises unless all the work in the tree is committed on a branch.
    """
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
        return (tree / _SYNCED).read_text().split()
    raise PatchSetError(f"{tree} {problem}")


def _record_sync(project: Project) -> None:
    git(project.tree, "tag", "--force", "release", _root(project.tree, "HEAD"))
    head = git(project.tree, "rev-parse", "HEAD")
    (project.tree / _SYNCED).write_text(f"{head} {project.digest()}")


def _has_seen(tree: Path, content: bytes) -> bool:
    blob = git(tree, "hash-object", "--stdin", stdin=content)
    return "blob" in git(tree, "cat-file", "--batch-check", stdin=blob.encode())


def _fetch(tree: Path, source: Path) -> str:
    git(tree, "fetch", "--no-tags", source, "HEAD")
    return git(tree, "rev-parse", "FETCH_HEAD")


def _root(tree: Path, tip: str) -> str:
    return git(tree, "rev-list", "--max-parents=0", "--first-parent", tip)
