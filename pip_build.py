"""Build, install, export or edit the patched Keras."""

import argparse
from pathlib import Path

from tools import editing
from tools.errors import exit_on_error
from tools.installed import install_wheel
from tools.project import Project
from tools.series import export
from tools.wheel import build_wheel


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Build the patched Keras wheel into dist/."
    )
    action = parser.add_mutually_exclusive_group()
    for flag, help_text in {
        "--install": "also install the wheel into this interpreter",
        "--edit": "assemble build/tree, with one git commit per patch",
        "--save": "write build/tree back to patches/, keras/ and keras.diff",
        "--rebase": "move build/tree onto the release in pyproject.toml",
    }.items():
        action.add_argument(flag, action="store_true", help=help_text)
    action.add_argument(
        "--export",
        metavar="DIR",
        type=Path,
        help="check that the patches apply, and copy them to DIR",
    )
    parser.add_argument(
        "--release",
        metavar="FILE",
        type=Path,
        help="a local copy of the Keras source distribution (default: "
        "$KERAS_RELEASE_ARCHIVE, then the cache, then a download)",
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    project = Project.load(local_copy=arguments.release)
    if arguments.export:
        for path in export(project, arguments.export):
            print(path)
    elif arguments.edit:
        editing.edit(project)
        print(f"Edit and commit in {project.tree}, then run --save.")
    elif arguments.save:
        print("\n".join(editing.save(project)) or "Nothing to save.")
    elif arguments.rebase:
        editing.rebase(project)
        print(
            f"{project.tree} is on Keras {project.version}. Test, then --save."
        )
    else:
        wheel = build_wheel(project, project.root / "dist")
        print(wheel)
        if arguments.install:
            install_wheel(wheel)
            print(f"Installed keras {project.wheel_version}.")


if __name__ == "__main__":
    with exit_on_error():
        main()
