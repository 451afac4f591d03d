import types
from unittest import mock

from absl.testing import parameterized

from keras.src import backend
from keras.src import testing
from keras.src.backend.common.recurrent import adapter
from keras.src.backend.common.recurrent.select import select
from keras.src.backend.common.recurrent.spec import Spec

ONLY_LSTM = {"is_cudnn_available": lambda cell_type, _: cell_type == "lstm"}


class AdapterTest(testing.TestCase):
    @parameterized.parameters(
        ({}, "lstm", False, ["no_kernel"]),
        ({"cudnn_ok": lambda *_: True}, "lstm", False, []),
        (ONLY_LSTM, "lstm", False, []),
        (ONLY_LSTM, "lstm", True, ["mask"]),
        (ONLY_LSTM, "gru", False, ["no_kernel"]),
    )
    def test_plug_in(self, functions, cell_type, masked, codes):
        spec = Spec(cell_type, "float32", features=4, masked=masked)
        plug_in = types.SimpleNamespace(**functions)
        with mock.patch.object(backend, "rnn", plug_in):
            table = adapter.get_table()
            blockers = adapter.machine_blockers(cell_type, "float32")
            blockers += table.input_blockers(spec)
        self.assertEqual([blocker.code for blocker in blockers], codes)
        chosen = select(spec._replace(blockers=blockers), table.implementations)
        self.assertEqual(chosen.runtime, "fused" if codes else "cudnn")
