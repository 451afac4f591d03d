"""pip_build.py, on a small synthetic release and series."""

import shutil
from pathlib import Path

import pip
import pytest

from integration_tests import checkouts
from integration_tests.checkouts import PROJECT
from integration_tests.checkouts import contents
from integration_tests.checkouts import git
from integration_tests.synthetic import DESCRIPTION
from integration_tests.synthetic import FEATURE
from integration_tests.synthetic import FEATURE_TEST
from integration_tests.synthetic import FIRST
from integration_tests.synthetic import LAYER
from integration_tests.synthetic import LINES
from integration_tests.synthetic import SECOND
from integration_tests.synthetic import Checkout

COMMAND = "keras_cudnn/__main__.py"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return Checkout.with_two_patches(tmp_path_factory.mktemp("template"))


@pytest.fixture
def checkout(template, tmp_path):
    return template.copy(tmp_path / "a home")


class TestWheel:
    def test_is_the_patches_as_editors_save_them(self, checkout):
        patch = checkout.root / FIRST
        crlf = patch.read_bytes().replace(b"\n", b"\r\n")
        patch.write_bytes(b"\xef\xbb\xbf" + crlf)
        (checkout.root / "patches/.#0001-Add.patch").touch()
        (checkout.root / "keras/src/.feature.py.swp").touch()
        (checkout.root / FEATURE).write_text("only_in_the_mirror = True\n")

        *warning, path = checkout.run().splitlines()
        assert warning[1:] == [f"  {FEATURE}"]
        wheel = checkouts.wheel_contents(path)
        assert sorted(checkouts.package_only(wheel)) == [
            "keras/__init__.py",
            "keras/src/__init__.py",
            "keras/src/extra/[new] file.py",
            FEATURE,
            LAYER,
            COMMAND,
        ]
        assert b"line_5 = 'hook'\n" in wheel[LAYER]
        assert b"line_20 = 'extended'\n" in wheel[FEATURE]

    def test_install_replaces_keras_and_pytest_checks_it(self, checkout):
        venv = checkout.home / "venv"
        checkouts.python("-m", "venv", "--without-pip", venv)
        (site,) = venv.glob("lib/*/site-packages")
        (site / "pip").symlink_to(Path(pip.__file__).parent)
        checkouts.copy_from_root(
            *(checkout.root, "conftest.py", "integration_tests/markers.py"),
        )
        (checkout.root / FEATURE_TEST).write_text(
            "from keras.src import layer\n"
            "def test_hook(): assert layer.line_5 == 'hook'\n"
        )

        def install():
            command = [venv / "bin/python", "pip_build.py", "--install"]
            checkouts.run(*command, cwd=checkout.root, env=checkout.env)

        def run_pytest(**options):
            return checkouts.python(
                *("-m", "pytest", "keras"),
                cwd=checkout.root,
                env={"PYTHONPATH": site, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1},
                **options,
            )

        install()
        assert (site / "dependency.py").exists()
        assert "1 passed" in run_pytest()
        for name, old in (SECOND, "extended"), (COMMAND, "first"):
            checkout.replace(name, old, "edited")
            assert "older than the checkout" in run_pytest(succeeds=False)
            checkout.replace(name, "edited", old)
        checkout.replace(COMMAND, "first", "edited")
        install()
        assert checkouts.run(venv / "bin/keras-cudnn") == "edited\n"
        next(site.glob("keras-*/SOURCE_DIGEST")).unlink()
        assert "is stock Keras" in run_pytest(succeeds=False)


class TestRelease:
    @pytest.fixture
    def archive(self, checkout):
        archive = checkout.env["KERAS_RELEASE_ARCHIVE"]
        checkout.env["KERAS_RELEASE_ARCHIVE"] = ""
        return archive

    def test_one_download_serves_offline_builds(self, checkout, archive):
        cache = checkout.home / "cache/keras-cudnn"
        cache.mkdir(parents=True)
        (cache / "keras-1.0.tar.gz").write_text("truncated")
        shutil.copy(archive, checkout.index / "keras-1.0.tar.gz")
        checkout.run("--edit")
        assert sorted(contents(cache)) == [
            "keras-1.0.tar.gz",
            PROJECT.setuptools.filename,
        ]
        shutil.rmtree(checkout.index)
        assert LAYER in checkout.build()

    def test_local_copy_needs_no_index(self, checkout, archive):
        assert "--release" in checkout.error()
        assert LAYER in checkout.build("--release", archive.name)

    def test_wrong_or_missing_local_copy(self, checkout, archive):
        assert "absent.tgz" in checkout.error("--release", "absent.tgz")
        for path in archive.with_name(PROJECT.setuptools.filename), archive:
            path.write_text("something else")
            error = checkout.error("--release", archive)
            assert f"{path} is not" in error
            assert "SHA-256 is wrong" in error


class TestBrokenCheckout:
    @pytest.mark.parametrize("action", [[], ["--edit"], ["--export", "out"]])
    def test_patch_that_does_not_apply(self, checkout, action):
        shutil.rmtree(checkout.tree)
        checkout.replace(FIRST, "-line_5 = 5", "-line_5 = 55")
        error = checkout.error(*action)
        assert f"{FIRST} does not apply" in error
        assert LAYER in error
        assert not checkout.tree.exists()
        assert not (checkout.home / "out").exists()

    @pytest.mark.parametrize(
        "name, text, expected",
        [
            (SECOND, "", "does not apply"),
            (SECOND, "Only words\n", "does not apply"),
            ("pyproject.toml", "", "[tool.keras-patches]"),
            ("setup.cfg", "tag_build", "[egg_info]"),
        ],
    )
    def test_bad_file_is_named(self, checkout, name, text, expected):
        (checkout.root / name).write_text(text)
        error = checkout.error()
        assert name in error
        assert expected in error

    def test_missing_git(self, checkout):
        checkout.env["PATH"] = checkout.index
        assert "git is needed" in checkout.error()


def test_export_replaces_only_its_own_files(checkout):
    out = checkout.home / "out"
    checkout.run("--export", out)
    assert contents(out) == contents(checkout.root / "patches")
    (out / "0009-mine.patch").write_text("mine")
    (checkout.root / SECOND).unlink()
    checkout.run("--export", out)
    assert sorted(contents(out)) == [Path(FIRST).name, "0009-mine.patch"]
    (out / Path(FIRST).name).write_text("mine too")
    assert "feature.patch exists" in checkout.error("--export", out)
    assert "outside" in checkout.error("--export", "checkout/patches")


class TestEditing:
    def test_git_am_gives_each_commit_of_the_tree(self, checkout):
        checkout.commit("Third", {FEATURE_TEST: None, "notes.bin": "\0\1"})
        checkout.commit("Fourth", {LAYER: None, "keras/src/open.py": "a = 1"})
        checkout.run("--save")
        expected = git(checkout.tree, "log", "--format=%T%B")
        assert DESCRIPTION in expected
        git(checkout.tree, "reset", "--hard", "release")
        git(checkout.tree, "am", *sorted(checkout.root.glob("patches/*")))
        assert git(checkout.tree, "log", "--format=%T%B") == expected
        assert sorted(contents(checkout.root / "keras/src")) == [
            "extra/[new] file.py",
            "feature.py",
            "open.py",
        ]

    def test_one_diff_has_the_edits_to_the_releases_own_files(self, checkout):
        edited = LINES.replace("= 25\n", "= 'naïve'\n")
        checkout.commit("Third", {LAYER: edited, "keras/src/__init__.py": None})
        assert "wrote keras.diff" in checkout.run("--save")
        git(checkout.tree, "reset", "--hard", "release")
        git(checkout.tree, "apply", "--index", checkout.root / "keras.diff")
        changes = git(checkout.tree, "status", "--short").splitlines()
        assert changes == ["D  keras/src/__init__.py", f"M  {LAYER}"]
        assert (checkout.tree / LAYER).read_bytes() == edited.encode()

    def test_round_trip_changes_nothing(self, checkout):
        shutil.rmtree(checkout.tree)
        checkout.run("--edit")
        # Rewording opens an editor, after which git strips comment lines.
        reword = "--exec=git commit --amend --date=now"
        git(checkout.tree, "rebase", reword, "release")
        git(checkout.tree, "config", "diff.noprefix", "true")
        assert checkout.run("--save") == "Nothing to save.\n"

    def test_ignores_the_users_git(self, checkout):
        expected = checkout.stored()
        hook = checkout.home / "hooks/pre-commit"
        hook.parent.mkdir()
        hook.write_text("#!/bin/sh\nexit 1\n")
        hook.chmod(0o755)
        (checkout.home / ".gitconfig").write_text(
            f"[core]\nautocrlf = true\nhooksPath = {hook.parent}\n"
            "[diff]\nnoprefix = true\ncontext = 9\n[commit]\ngpgSign = true\n"
        )
        (checkout.home / "git").mkdir()
        (checkout.home / "git/ignore").write_text("*.py\n")
        (checkout.home / "git/attributes").write_text("*.py binary\n")
        git(checkout.home, "init")
        checkout.env |= {
            "HOME": checkout.home,
            "XDG_CONFIG_HOME": checkout.home,
            "TMPDIR": checkout.index,
            "GIT_DIR": checkout.home / ".git",
            "GIT_AUTHOR_NAME": "Someone",
        }
        shutil.rmtree(checkout.tree)
        checkout.run("--edit")
        checkout.run("--save")
        assert checkout.stored() == expected

    def test_tree_is_importable(self, checkout):
        program = "import keras.src.feature; print(keras.__version__)"
        output = checkouts.python(
            *("-c", program),
            cwd=checkout.root,
            env={"PYTHONPATH": "build/tree"},
        )
        assert output == "1.0\n"
        assert git(checkout.tree, "status", "--porcelain") == ""

    def test_saves_commits_from_another_repository(self, checkout, tmp_path):
        other = Checkout.empty(tmp_path / "other")
        other.run("--edit")
        git(checkout.tree, "rebase", "--root", "--exec=git commit --amend")
        git(other.tree, "fetch", "--no-tags", checkout.tree, "HEAD")
        git(other.tree, "reset", "--hard", "FETCH_HEAD")
        assert git(other.tree, "rev-parse", "HEAD~2") != git(
            other.tree, "rev-parse", "release"
        )
        other.run("--save")
        assert other.stored() == checkout.stored()
        assert git(other.tree, "rev-list", "--count", "release..") == "2"

    def test_dropping_a_patch_removes_its_files(self, checkout):
        git(checkout.tree, "reset", "--hard", "HEAD~")
        checkout.run("--save")
        assert sorted(checkout.stored()) == [FEATURE, FEATURE_TEST, FIRST]
        assert not (checkout.root / "keras/src/extra").exists()
        assert (checkout.root / FEATURE).read_text() == LINES

    def test_edit_to_a_patch_reaches_the_tree_and_the_mirror(self, checkout):
        git(checkout.tree, "branch", "mine")
        checkout.replace(SECOND, "'extended'", "'direct'")
        assert "patches/ has changed" in checkout.error("--save")
        checkout.run("--edit")
        checkout.run("--save")
        assert "'direct'" in (checkout.root / FEATURE).read_text()
        assert git(checkout.tree, "branch", "--list", "mine") == "mine"

    @pytest.mark.parametrize("name", [FEATURE, "keras/src/new.py"])
    def test_edit_to_the_mirror_is_kept(self, checkout, name):
        (checkout.root / name).write_text("direct = True\n")
        assert name in checkout.error("--save")
        checkout.run("--edit")
        assert name in checkout.error("--save")
        checkout.commit("Third", {name: "direct = 'moved'\n"})
        (checkout.root / name).unlink()
        assert f"wrote {name}" in checkout.run("--save")

    def test_changes_on_both_sides_are_kept(self, checkout):
        checkout.commit("Third", {LAYER: ""})
        (checkout.root / SECOND).unlink()
        assert "not saved" in checkout.error("--edit")
        assert "patches/ has changed" in checkout.error("--save")

    def test_uncommitted_work_is_kept(self, checkout):
        (checkout.tree / "keras/src/draft.py").touch()
        for action in "--edit", "--save", "--rebase":
            assert "keras/src/draft.py" in checkout.error(action)

    @pytest.mark.parametrize(
        "message, files, expected",
        [
            ("Third", {}, "(Third) is empty"),
            ("Third\n\nKept\n---\nCut", {LAYER: ""}, "(Third) would not"),
            ("[jax] Third", {LAYER: ""}, "Third) would not"),
            ("Third", {"keras/dos.py": "a = 1\r\n"}, "(Third) would not"),
        ],
    )
    def test_commit_that_is_no_patch(self, checkout, message, files, expected):
        checkout.commit(message, files)
        assert expected in checkout.error("--save")

    def test_save_needs_the_tree_on_a_branch(self, checkout):
        git(checkout.tree, "checkout", "HEAD~")
        assert "detached" in checkout.error("--save")
        shutil.rmtree(checkout.tree / ".git")
        assert "not made by --edit" in checkout.error("--edit")
        shutil.rmtree(checkout.tree)
        assert "Run --edit" in checkout.error("--save")

    def test_moving_to_a_newer_release(self, checkout):
        checkout.pin_release("2.0", LINES.replace("= 5\n", "= 'upstream'\n"))
        assert "--rebase" in checkout.error("--save")
        assert LAYER in checkout.run("--rebase", succeeds=False)
        assert "under way" in checkout.error("--save")
        (checkout.tree / LAYER).write_text("resolved = True\n")
        git(checkout.tree, "add", LAYER)
        git(checkout.tree, "rebase", "--continue")
        assert checkout.run("--save") == f"wrote keras.diff\nwrote {FIRST}\n"
        assert b"\n# Why" in checkout.stored()[FIRST]
        wheel = checkout.build()
        assert wheel[LAYER] == b"resolved = True\n"
        assert wheel["keras/__init__.py"] == b"__version__ = '2.0'\n"
