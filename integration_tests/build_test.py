"""pip_build.py, on a small synthetic release and series."""

import shutil
import zipfile

import pytest

from integration_tests import checkouts
from integration_tests.checkouts import contents
from integration_tests.checkouts import git
from integration_tests.synthetic import DESCRIPTION
from integration_tests.synthetic import FEATURE
from integration_tests.synthetic import FEATURE_TEST
from integration_tests.synthetic import LAYER
from integration_tests.synthetic import LINES
from integration_tests.synthetic import Checkout

FIRST = "patches/first.patch"
THIRD = "Add a third\n\nPatch-Name: third"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return Checkout.with_two_patches(tmp_path_factory.mktemp("template"))


@pytest.fixture
def checkout(template, tmp_path):
    return template.copy(tmp_path / "a home")


class TestWheel:
    def test_holds_the_patched_package_without_tests(self, checkout):
        wheel = checkout.build()
        assert sorted(checkouts.package_only(wheel)) == [
            "keras/__init__.py",
            "keras/src/__init__.py",
            "keras/src/extra/[new] file.py",
            FEATURE,
            LAYER,
        ]
        assert b"'hook'" in wheel[LAYER]
        assert b"'extended'" in wheel[FEATURE]
        metadata = wheel["keras-1.0+cudnn.1.dist-info/METADATA"]
        assert b"\nVersion: 1.0+cudnn.1\nRequires-Dist: keras-test" in metadata

    def test_takes_any_direct_edit_and_ignores_litter(self, checkout):
        (checkout.root / FEATURE).write_text("rewritten = True\n")
        (checkout.root / "keras/src/.feature.py.swp").touch()
        (checkout.root / "keras/__pycache__").mkdir()
        (checkout.root / "keras/__pycache__/x.pyc").touch()
        assert checkout.build()[FEATURE] == b"rewritten = True\n"

    def test_tolerates_what_editors_do(self, checkout):
        expected = checkout.build()
        (checkout.root / "patches/series").write_bytes(
            b"\xef\xbb\xbf# Order\r\n\r\n first.patch  \r\nsecond # Last"
        )
        patch = checkout.root / FIRST
        patch.write_bytes(patch.read_bytes().replace(b"\n", b"\r\n"))
        assert checkout.build() == expected

    def test_install_replaces_keras_and_pytest_checks_it(self, checkout):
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
        venv = checkout.home / "venv"
        checkouts.python("-m", "venv", venv)
        (site,) = venv.glob("lib/*/site-packages")
        checkouts.copy_from_root(
            checkout.root, "conftest.py", "integration_tests/markers.py"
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
                *("-m", "pytest", "--import-mode=importlib", "keras"),
                cwd=checkout.root,
                env={"PYTHONPATH": site, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1},
                **options,
            )

        install()
        assert (site / "dependency.py").exists()
        checkout.replace(FEATURE, "= 1\n", "= 'edited'\n")
        assert "is older than keras/" in run_pytest(succeeds=False)
        install()
        assert "'edited'" in (site / FEATURE).read_text()
        assert "1 passed" in run_pytest()
        next(site.glob("keras-*/SOURCE_DIGEST")).unlink()
        assert "is stock Keras" in run_pytest(succeeds=False)


class TestRelease:
    @pytest.fixture
    def archive(self, checkout):
        archive = checkout.env["KERAS_RELEASE_ARCHIVE"]
        checkout.env["KERAS_RELEASE_ARCHIVE"] = ""
        return archive

    def test_is_downloaded_once_and_again_if_damaged(self, checkout, archive):
        cached = checkout.home / "cache/keras-cudnn/keras-1.0.tar.gz"
        cached.parent.mkdir(parents=True)
        cached.write_text("truncated")
        published = checkout.index / "keras-1.0.tar.gz"
        shutil.copy(archive, published)
        downloaded = checkout.build()
        published.unlink()
        assert checkout.build() == downloaded

    def test_unreachable(self, checkout, archive):
        error = checkout.error()
        assert "could not download keras-1.0.tar.gz" in error
        assert "--release" in error
        assert LAYER in checkout.build("--release", archive.name)

    def test_wrong_hash_on_the_index(self, checkout, archive):
        (checkout.index / "keras-1.0.tar.gz").write_text("something else")
        assert "wrong SHA-256" in checkout.error()
        assert not (checkout.home / "cache/keras-cudnn").exists()

    def test_wrong_or_missing_local_copy(self, checkout, archive):
        archive.write_text("something else")
        assert "SHA-256 is wrong" in checkout.error("--release", archive)
        assert "absent.tgz" in checkout.error("--release", "absent.tgz")


class TestBrokenCheckout:
    @pytest.mark.parametrize("action", [[], ["--edit"], ["--export", "out"]])
    def test_patch_that_does_not_apply(self, checkout, action):
        shutil.rmtree(checkout.tree)
        checkout.replace(FIRST, "-line_5 = 5", "-line_5 = 55")
        error = checkout.error(*action)
        assert f"{FIRST} does not apply" in error
        assert LAYER in error
        assert not list(checkout.tree.parent.iterdir())
        assert not (checkout.home / "out").exists()

    @pytest.mark.parametrize(
        "name, text, expected",
        [
            ("keras/stray.py", "", "No patch owns"),
            ("patches/stray.patch", "", "not listed in patches/series"),
            (FEATURE, None, "missing from keras/"),
            (FIRST, None, "patches that are missing"),
            (FIRST, "Only words\n", "lacks the line"),
            (FIRST, "=== changes ===\n", "no description"),
            (FIRST, "Words\n=== changes ===\n", "changes nothing"),
            (FIRST, "Words\n=== changes ===\nAdd x\n", "got 'Add x'"),
            ("patches/series", "first\nsecond\nfirst\n", "listed twice"),
            ("patches/series", "../first\n", "not a patch name"),
            ("pyproject.toml", "", "[tool.keras-patches]"),
        ],
    )
    def test_bad_file_is_named(self, checkout, name, text, expected):
        if text is None:
            (checkout.root / name).unlink()
        else:
            (checkout.root / name).write_text(text)
        error = checkout.error()
        assert name in error
        assert expected in error

    @pytest.mark.parametrize(
        "path, expected", [(FEATURE, "by both"), (LAYER, "already has")]
    )
    def test_file_added_twice(self, checkout, path, expected):
        (checkout.root / path).touch()
        checkout.replace(
            "patches/second.patch", "Adds:", f"Adds: {path}\nAdds:"
        )
        assert expected in checkout.error()

    def test_missing_git(self, checkout):
        checkout.env["PATH"] = checkout.index
        assert "git is needed" in checkout.error()


class TestExport:
    def test_git_am_gives_each_commit_of_the_tree(self, checkout):
        checkout.commit(THIRD, {FEATURE_TEST: None, "notes.bin": "\0\1"})
        checkout.commit(
            "Add a fourth\n\nPatch-Name: fourth",
            {LAYER: None, "keras/src/dos.py": "a = 1\r\nb = 2"},
        )
        checkout.run("--save")
        expected = git(checkout.tree, "log", "--format=%T")
        patches = checkout.run("--export", "out").splitlines()
        assert patches[:2] == ["out/0001-first.patch", "out/0002-second.patch"]

        git(checkout.tree, "reset", "--hard", "release")
        paths = [checkout.home / patch for patch in patches]
        git(checkout.tree, "am", "--keep-cr", *paths)
        assert git(checkout.tree, "log", "--format=%T") == expected
        message = git(checkout.tree, "log", "-1", "--format=%B", "HEAD~3")
        assert message.split() == DESCRIPTION.split()

    def test_replaces_only_its_own_files(self, checkout):
        out = checkout.home / "out"
        checkout.run("--export", out)
        (out / "0009-mine.patch").write_text("mine")
        git(checkout.tree, "reset", "--hard", "HEAD~")
        checkout.run("--save")
        checkout.run("--export", out)
        assert sorted(contents(out)) == ["0001-first.patch", "0009-mine.patch"]
        (out / "0001-first.patch").write_text("mine too")
        assert "0001-first.patch exists" in checkout.error("--export", out)
        assert "outside" in checkout.error("--export", "checkout/patches")

    def test_ignores_the_users_git(self, checkout):
        checkout.run("--export", "plain")
        expected = checkout.stored(), checkout.build()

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
        checkout.run("--export", "configured")
        assert (checkout.stored(), checkout.build()) == expected
        assert contents(checkout.home / "configured") == contents(
            checkout.home / "plain"
        )


class TestEditing:
    def test_patch_holds_no_added_content_and_no_hashes(self, checkout):
        text = (checkout.root / FIRST).read_text(encoding="utf-8")
        assert text.startswith(
            f"{DESCRIPTION}\n\n=== changes ===\n"
            f"Adds: {FEATURE}\nAdds: {FEATURE_TEST}\n\n"
            f"diff --git a/{LAYER} b/{LAYER}\n--- a/{LAYER}\n"
        )
        assert text.count("\n@@") == 1

    def test_round_trip_changes_nothing(self, checkout):
        history = git(checkout.tree, "log", "--format=%T%B")
        shutil.rmtree(checkout.tree)
        checkout.run("--edit")
        assert git(checkout.tree, "log", "--format=%T%B") == history
        # Rewording opens an editor, after which git strips comment lines.
        git(checkout.tree, "rebase", "--exec=git commit --amend", "release")
        assert checkout.run("--save") == "Nothing to save.\n"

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

    def test_dropping_a_patch_removes_its_files_only(self, checkout):
        series = checkout.root / "patches/series"
        series.write_text("# Order\nfirst # Upstream\n# Later\nsecond\n")
        git(checkout.tree, "reset", "--hard", "HEAD~")
        checkout.commit(THIRD, {LAYER: ""})
        checkout.run("--save")
        assert series.read_text() == "# Order\nfirst # Upstream\nthird.patch\n"
        assert not (checkout.root / "patches/second.patch").exists()
        assert not (checkout.root / "keras/src/extra").exists()
        assert (checkout.root / FEATURE).read_text() == LINES

    def test_direct_edit_joins_the_patch_that_adds_the_file(self, checkout):
        git(checkout.tree, "branch", "mine")
        checkout.replace(FEATURE, "= 18\n", "= 'direct'\n")
        assert FEATURE in checkout.error("--save")
        checkout.run("--edit")
        assert "'direct'" in git(checkout.tree, "show", f"HEAD~:{FEATURE}")
        assert git(checkout.tree, "branch", "--list", "mine") == "mine"

    def test_direct_edit_to_a_later_patchs_lines(self, checkout):
        checkout.replace(FEATURE, "'extended'", "'direct'")
        assert "second.patch does not match" in checkout.error("--edit")

    def test_changes_on_both_sides_are_kept(self, checkout):
        checkout.commit(THIRD, {LAYER: ""})
        checkout.replace(FIRST, "# Why", "# Reasons")
        assert "not saved" in checkout.error("--edit")
        assert FIRST in checkout.error("--save")

    @pytest.mark.parametrize("action", ["--edit", "--save", "--rebase"])
    def test_uncommitted_work_is_kept(self, checkout, action):
        (checkout.tree / "keras/src/draft.py").touch()
        assert "keras/src/draft.py" in checkout.error(action)

    @pytest.mark.parametrize(
        "message, files, expected",
        [
            ("Unnamed", {LAYER: ""}, "(Unnamed) needs exactly one"),
            ("Bad\n\nPatch-Name: ../x", {LAYER: ""}, "'../x'"),
            ("Again\n\nPatch-Name: first", {LAYER: ""}, "Two commits"),
            ("Patch-Name: third", {LAYER: ""}, "no description"),
            (THIRD, {}, "changes nothing"),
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
        assert checkout.run("--save") == f"wrote {FIRST}\n"
        assert DESCRIPTION.encode() in checkout.stored()[FIRST]
        wheel = checkout.build()
        assert wheel[LAYER] == b"resolved = True\n"
        assert wheel["keras/__init__.py"] == b"__version__ = '2.0'\n"
