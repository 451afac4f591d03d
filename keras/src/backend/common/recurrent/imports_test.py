"""The modules behind the recurrent layers import each other one way only."""

import ast
import graphlib
import pathlib

from keras.src import testing

SOURCE = pathlib.Path(__file__).parents[3]
PATTERNS = (
    "backend/*/recurrent/*.py",
    "backend/*/rnn.py",
    "backend/common/cudnn*.py",
    "layers/rnn/**/*.py",
    "utils/cudnn_convert/*.py",
    "utils/cudnn_report/**/*.py",
)


def imported_names(code):
    """Includes the imports inside functions, and those only for typing."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def find_circle(code_by_module):
    graph = {
        name: set(imported_names(code)) & code_by_module.keys()
        for name, code in code_by_module.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


class ImportsTest(testing.TestCase):
    def test_no_circles(self):
        modules = {}
        for path in (p for pattern in PATTERNS for p in SOURCE.glob(pattern)):
            parts = path.relative_to(SOURCE).with_suffix("").parts
            if not path.stem.endswith("_test"):
                name = ".".join(("keras", "src", *parts))
                modules[name] = path.read_text(encoding="utf-8")
        self.assertIn("keras.src.backend.common.cudnn", modules)
        self.assertEqual(find_circle(modules), [])

    def test_a_circle_is_found(self):
        modules = {"p.a": "from p import b", "p.b": "def f(): import p.a"}
        self.assertEqual(set(find_circle(modules)), {"p.a", "p.b"})
