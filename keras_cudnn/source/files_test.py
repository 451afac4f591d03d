"""Scripts, notebooks and folders as people have them, and what is printed."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from keras_cudnn import rules
from keras_cudnn.__main__ import main
from keras_cudnn.source import reading

IMPORT = "from keras.layers import GRU, LSTM\n"
BLOCKED = "LSTM(8, unroll=True)\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capsys):
    return lambda *words: (main(list(words)), *capsys.readouterr())


@pytest.fixture
def findings(command):
    def findings(*words):
        """Returns each line's place and code."""
        lines = command("--quiet", *words)[1].splitlines()
        return [line.partition("]")[0].replace(": [", " ") for line in lines]

    return findings


def write(name, content=IMPORT + BLOCKED):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    is_text = isinstance(content, str)
    Path(name).write_bytes(content.encode() if is_text else content)
    return name


def notebook(*sources, **more):
    cells = [{"cell_type": "code", "source": each} for each in sources]
    return write("n.ipynb", json.dumps({"cells": cells, **more}))


def test_the_output(command):
    both = "x = LSTM(8, dropout=0.2, recurrent_dropout=0.2)\n"
    write("a.py", f"{IMPORT}{both}GRU(8)\nGRU(8, act)\n")
    status, output, errors = command("a.py")
    assert (status, errors) == (1, "")
    blocked, unknown, totals = output.splitlines()
    assert blocked.startswith("a.py:2:5: [recurrent_dropout] recurrent_dropout")
    assert "Use recurrent_dropout=0. Cost: predictions stay" in blocked
    assert unknown.startswith("a.py:4:1: [not_examined] GRU: unknown until")
    assert totals.startswith(
        "3 recurrent layers in 1 source file: 1 blocked, 1 not examined."
    )
    assert command("a.py", "--quiet") == (1, f"{blocked}\n{unknown}\n", "")
    status, output, errors = command("a.py", "--json")
    assert (status, errors) == (1, f"{blocked}\n{unknown}\n")
    (result,) = json.loads(output)
    assert [entry["line"] for entry in result["layers"]] == [2, 3, 4]
    blocker = result["layers"][0]["blockers"][0]
    assert list(blocker) == ["kind", "code", "message", "fix"]


def test_what_a_backend_lacks(command, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    write("a.py", IMPORT + "GRU(8)")
    assert "no_kernel" not in command("a.py")[1]
    assert command("a.py", "--backend=jax", "--quiet") == (0, "", "")
    status, output, _ = command("a.py", "--backend=jax")
    assert (status, "[no_kernel]" in output) == (0, True)
    status, output, _ = command("a.py", "--strict")
    assert (status, "judged for jax: 1 blocked" in output) == (1, True)


@pytest.mark.parametrize(
    "head, encoding, newline",
    [
        ("#", "utf-8", "\n"),
        ("#", "utf-8-sig", "\r\n"),
        ("# \f", "utf-8", "\r"),
        ("# -*- coding: latin-1 -*-", "latin-1", "\n"),
    ],
)
def test_scripts_as_editors_save_them(findings, head, encoding, newline):
    text = f"{head}\n{IMPORT}é = 'ü'; {BLOCKED}".replace("\n", newline)
    assert findings(write("a.py", text.encode(encoding))) == [
        "a.py:3:10 unroll"
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("is_list", [False, True])
def test_notebooks_as_they_are_saved(findings, encoding, version, is_list):
    def cell(text):
        code = text.splitlines(keepends=True) if is_list else text
        key = "input" if version == 3 else "source"
        outputs = [{"text": "GRU(8, 'relu')\n"}]
        return {"cell_type": "code", key: code, "outputs": outputs}

    text = {"cell_type": "markdown", "source": BLOCKED}
    cells = [text, cell(IMPORT), cell(""), cell(f"\r\n'\u2028😀'; {BLOCKED}")]
    data = {"cells": cells}
    data = {"worksheets": [data]} if version == 3 else data
    write("m/n.ipynb", json.dumps(data, ensure_ascii=False).encode(encoding))
    assert findings("m") == ["m/n.ipynb:cell 4:2:7 unroll"]


@pytest.mark.parametrize(
    "lines",
    [
        "%time f()",
        "%time for x in y: f()",
        "%matplotlib inline",
        "%%time",
        "# A comment\n%%capture output",
        "!ls",
        '!echo it\'s (""" \\\n  more \\\n  and more',
        "pip install x",
        "tensorboard --logdir logs",
        "%%pyspark",
        "cd ..\nls -l data/\ncd = 3",
        "files = !ls\nhome = %env HOME",
        "LSTM?\n??GRU\nkeras.layers.*Cell?",
        "for x in y:\n    !rm {x}\nif x:\n    %cd ..",
        "!ls\nx = ('%d'\n% 3)\ny = 4 \\\n% 3\nz = (x\n!= y)",
        '!ls\n"""\n!ls """; x = 1',
        "await f()",
        "#@title Colab\nrate = 0.1  #@param {type:'number'}",
    ],
)
def test_notebook_lines(findings, lines):
    line = lines.count("\n") + 2
    found = findings(notebook(IMPORT, f"{lines}\n{BLOCKED}"))
    assert found == [f"n.ipynb:cell 2:{line}:1 unroll"]


@pytest.mark.parametrize(
    "cells, expected",
    [
        ([f"%%bash\n{BLOCKED}echo 'a"], []),
        ([f"%time  x = {BLOCKED}"], ["2:1:12 unroll"]),
        ([f"  x = 1\n  {BLOCKED}"], ["2:2:3 unroll"]),
        ([f"%%writefile a.py\n{IMPORT}{BLOCKED}"], ["2:3:1 unroll"]),
        ([f"%%writefile a.py\n{BLOCKED}"], []),
        ([f"%%writefile {{module}}\n{IMPORT}{BLOCKED}"], ["2:3:1 unroll"]),
        (["%%writefile $config\nunits: 8 or 9?!", "%%cypher\nMATCH a b"], []),
        ([f"%%writefile notes.md\n{IMPORT}{BLOCKED}"], []),
        (
            [f"%%writefile a.py\n{IMPORT}", f"%%writefile -a a.py\n{BLOCKED}"],
            ["3:2:1 unroll"],
        ),
        ([f"%%writefile a.py\n{IMPORT}", f"%%writefile a.py\n{BLOCKED}"], []),
        ([f"x = %time {BLOCKED}"], ["2:1:11 unroll"]),
        (["u = True", "LSTM(8, unroll=u)"], ["3:1:1 unroll"]),
        (["u = True", "%time u = False", "LSTM(8, unroll=u)"], []),
        (["u = 1", "%run b.py", "LSTM(8, unroll=u)"], ["4:1:1 not_examined"]),
        (["from torch.nn import LSTM", BLOCKED], []),
        (["!ls\nLSTM(8, 'relu')  # keras-cudnn: ignore"], []),
        (['\nprint "hi"', BLOCKED], ["2:2:1 not_examined", "3:1:1 unroll"]),
        (
            ["u = 1", 'u = 0\nprint "hi"', "LSTM(8, unroll=u)"],
            ["3:2:1 not_examined", "4:1:1 not_examined"],
        ),
        (
            ['import keras as K\nprint "hi"', f"K.layers.{BLOCKED}"],
            ["2:2:1 not_examined", "3:1:1 unroll"],
        ),
    ],
)
def test_cells(findings, cells, expected):
    found = findings(notebook(IMPORT, *cells))
    assert found == [f"n.ipynb:cell {each}" for each in expected]


@pytest.mark.parametrize(
    "imports",
    [
        "from keras.layers import (\n    Dense,  # The head.\n    LSTM,\n)",
        "from keras.layers import Dense, \\\n    GRU, \\\n    LSTM",
        "try:\n    from keras.layers import LSTM\nexcept ImportError, e: pass",
    ],
)
def test_a_cell_that_does_not_parse_keeps_its_imports(findings, imports):
    found = findings(notebook(f'{imports}\nprint "hi"', BLOCKED))
    assert found[1:] == ["n.ipynb:cell 2:1:1 unroll"]


def test_a_notebook_in_another_language(findings):
    metadata = {"kernelspec": {"language": "R"}}
    assert findings(notebook("LSTM %>% f", metadata=metadata)) == []


def test_a_script_that_colab_exported(findings):
    write("a.py", f"!pip install keras\n{IMPORT}{BLOCKED}")
    assert findings("a.py") == ["a.py:3:1 unroll"]


@pytest.mark.parametrize(
    "content",
    [b'print "LSTM"', b"'\xe9'; LSTM", b"LSTM\0", "LSTM".encode("utf-16")],
)
def test_what_is_not_python_3_is_named(command, findings, content):
    write("m/a.py", content)
    assert [command("m")[0], command("m", "--strict")[0]] == [0, 1]
    write("m/b.py")
    assert findings("m") == ["m/a.py:1:1 not_examined", "m/b.py:2:1 unroll"]


def test_only_a_named_file_is_parsed_without_a_mention(findings):
    write("m/a.py", 'print "hi"')
    assert findings("m") == findings("m/a.py", "--skip-non-models") == []
    assert findings("m/a.py") == ["m/a.py:1:1 not_examined"]


def test_warnings_about_the_code_do_not_leak(findings):
    write("a.py", f"{IMPORT}'\\d'; 1if x else 2; {BLOCKED}")
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert findings("a.py") == ["a.py:2:21 unroll"]
    assert not caught


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.ipynb", '{"cells": [\n<<<<<<< LSTM', "not a Jupyter notebook"),
        ("a.ipynb", '["LSTM"]', "not a Jupyter notebook"),
        ("a.ipynb", '{"cells": [{"cell_type": "Code"}]}', "type 'Code'"),
        ("a.ipynb", "[" * 10**5 + "LSTM", "nested too deeply"),
        ("a.py", "(" * 300 + "LSTM" + ")" * 300, "nested more deeply"),
        ("a.py", "-" * 10**5 + "LSTM", "nested more deeply"),
        ("a.py", "LSTM" + ".a" * 10**5, "nested more deeply"),
        ("a.py", "LSTM\n" * 2**20, "limit of 4 MiB of code"),
    ],
    ids=range(8),
)
def test_refusals_do_not_stop_the_rest(command, name, content, cause):
    status, output, errors = command(write(name, content), write("b.py"))
    assert status == 2
    assert f"Cannot read '{name}'" in errors and cause in errors
    assert "b.py:2:1: [unroll]" in output and "1 unreadable" in output


def test_files_that_cannot_be_read(command):
    os.truncate(write("m/huge.py"), reading.MAX_FILE_MIB * 2**20 + 1)
    os.mkfifo("m/pipe.py")
    os.symlink("absent", "m/link.py")
    status, output, _ = command("m", "absent.py", "--json")
    causes = "over the limit", "No such", "not a regular file", "No such"
    assert status == 2
    for result, cause in zip(json.loads(output), causes, strict=True):
        assert cause in result["error"]


def test_outputs_do_not_count_as_code(findings):
    outputs = ["x" * 2 * reading.MAX_CODE_MIB * 2**20]
    cell = {"cell_type": "code", "source": IMPORT + BLOCKED, "outputs": outputs}
    write("n.ipynb", json.dumps({"cells": [cell]}))
    assert findings("n.ipynb") == ["n.ipynb:cell 1:2:1 unroll"]


@pytest.mark.parametrize(
    "code",
    [
        "u = " + " + ".join(["1"] * 900),
        "u = 1\n" + "u = u\n" * 900,
        "u = 9\n" + "u = u * u\n" * 30,
        "if x: u = 1\n" * 900,
    ],
    ids=range(4),
)
def test_a_value_that_is_too_far_is_not_examined(findings, code):
    (found,) = findings(write("a.py", f"{IMPORT}{code}\nLSTM(8, unroll=u)"))
    assert found.endswith("not_examined")


def test_control_characters_are_spelled_out(command):
    write("m/\x1b[2J.py", IMPORT + "LSTM(8, '\\x1b[2J')")
    output = command("m")[1]
    assert output.count("\\x1b[2J") == 2 and "\x1b" not in output


def test_a_folder(command, findings):
    for name in "a.py", "sub/B.PY", "env/code.py":
        write(f"m/{name}")
    left_out = [".hidden", "conda", "site-packages", "venv"]
    for name in left_out:
        write(f"m/{name}/a.py")
    write("m/venv/pyvenv.cfg", "")
    write("m/conda/conda-meta/history", "")
    os.symlink("a.py", "m/link.py")
    assert findings("m", "m/sub") == [
        f"m/{name}:2:1 unroll" for name in ("a.py", "env/code.py", "sub/B.PY")
    ]
    errors = command("m")[2].splitlines()
    assert [line.split("'")[1][2:] for line in errors] == left_out
    assert findings("m/venv") == ["m/venv/a.py:2:1 unroll"]


def test_models_alone_and_source_alone(command):
    def checked(*words):
        output = command(*words, "--json", "--backend=torch")[1]
        return {each["file"]: each["status"] for each in json.loads(output)}

    write("m/a.py")
    write("m/plain.py", "x = 1")
    assert checked("m", "--only=models") == {"m": 2}
    assert checked("m/a.py", "--only=models", "--skip-non-models") == {}
    write("m/b.keras", "damaged")
    assert checked("m") == {"m/a.py": 1, "m/b.keras": 2}
    assert checked("m", "--only=models") == {"m/b.keras": 2}
    assert checked("m", "--only=source") == {"m/a.py": 1}
    assert checked(write("script"), "--only=source") == {"script": 1}
    write("other/a.py", "x = 1")
    assert command("other")[:2] == (
        0,
        "0 recurrent layers in 1 source file: 0 blocked.\n",
    )


def test_fix_refuses_source(command, capsys):
    with pytest.raises(SystemExit) as stop:
        command(write("a.py"), "--fix", "out.keras")
    assert stop.value.code == 2
    assert "does not edit source" in capsys.readouterr().err


def test_nothing_heavy_is_imported_and_nothing_is_run():
    write("m/a.py", f"{IMPORT}{BLOCKED}open('ran', 'w')")
    write("m/settings.json", "{}")
    script = (
        "import sys; from keras_cudnn.__main__ import main; "
        "heavy = {'h5py', 'jax', 'numpy', 'rich', 'tensorflow', 'torch'}; "
        "print([main(['m']), main(['m', '--strict'])], heavy & {*sys.modules})"
    )
    variables = os.environ | {"PYTHONPATH": str(rules.HOME)}
    command = [sys.executable, "-c", script]
    output = subprocess.check_output(command, env=variables, text=True)
    assert output.endswith("\n[1, 1] set()\n")
    assert not os.path.exists("ran")
