import json
import pathlib
import sys
import zipfile
from unittest import mock

import h5py
from absl.testing import parameterized

from keras.src import layers
from keras.src import models
from keras.src import testing
from keras.src.utils.cudnn_report import config_reader

CONFIG = {"class_name": "LSTM", "config": {"units": list(range(999))}}


def field(number, content):
    """Encodes a protobuf field of under 16 KiB."""
    size = len(content)
    return bytes([number << 3 | 2, size & 127 | 128, size >> 7]) + content


def metadata(nodes):
    """Returns a keras_metadata.pb, in which each node also has an integer."""
    return b"".join(
        field(1, b"\x10\x85\x01" + field(3, path) + field(5, text.encode()))
        for path, text in zip(nodes, map(json.dumps, nodes.values()))
    )


class ConfigReaderTest(testing.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.get_temp_dir())
        # The content decides the format, so every file has the same name.
        self.path = self.folder / "m.keras"

    def write_h5(self):
        with h5py.File(self.path, "w") as file:
            file.attrs["model_config"] = json.dumps(CONFIG)
            file.attrs["keras_version"] = "2.3.1"

    def write_zip(self, name="config.json", content=json.dumps(CONFIG)):
        with zipfile.ZipFile(self.path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, content)

    def assertRefused(self, cause, path=None):
        with self.assertRaisesRegex(config_reader.UnreadableModelError, cause):
            config_reader.read_config(path or self.path)

    @parameterized.parameters("r", "r+")
    def test_a_file_that_is_open_elsewhere(self, mode):
        self.write_h5()
        with h5py.File(self.path, mode):
            found = config_reader.read_config(self.path)
        self.assertEqual(found, (CONFIG, "2.3.1"))

    def test_weights_only(self):
        model = models.Sequential([layers.Input((2,)), layers.Dense(2)])
        model.save_weights(path := self.folder / "m.weights.h5")
        self.assertRefused(r"only weights.*model\.save", path)

    @parameterized.parameters(
        (b"", "empty.*again"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "not a model"),
        (b"\x80\x04\xff", "not a model"),
        (b'{"class_name": "Seq', "truncated"),
    )
    def test_not_a_model(self, content, cause):
        self.path.write_bytes(content)
        self.assertRefused(cause)

    def test_truncated(self):
        for write in (self.write_h5, self.write_zip):
            write()
            self.path.write_bytes(self.path.read_bytes()[:100])
            self.assertRefused("truncated or damaged.*again")

    def test_damaged_compression_on_a_python_without_lzma(self):
        self.write_zip()
        content = self.path.read_bytes()
        self.path.write_bytes(content[:41] + b"\xff" * 50 + content[91:])
        with mock.patch.dict(sys.modules, lzma=None):
            self.assertRefused("truncated or damaged zip")

    def test_folders_and_other_archives(self):
        self.assertRefused("no such file")
        self.assertRefused("folder without a config.json", self.folder)
        self.write_zip("a/m.h5")
        self.assertRefused("unzip it first")
        (self.folder / "saved_model.pb").touch()
        self.assertRefused("SavedModel.*Pass the model", self.folder)

    @parameterized.parameters(
        ('{"keras_version": "3.8.0"}', "3.8.0"), ("[]", ""), ("{", "")
    )
    def test_the_version_of_a_zipped_or_unzipped_model(self, text, version):
        self.write_zip()
        with zipfile.ZipFile(self.path, "a") as archive:
            archive.writestr("metadata.json", text)
            archive.extractall(self.folder)
        for path in (self.path, self.folder):
            self.assertEqual(config_reader.read_config(path), (CONFIG, version))

    def test_tensorflow_js(self):
        version = {"keras_version": "2.3.1"}
        for topology in (CONFIG, {"model_config": CONFIG}):
            text = json.dumps({"modelTopology": topology | version})
            self.path.write_text(text)
            for source in (self.path, text):
                entry, found = config_reader.read_config(source)
                self.assertEqual(entry["config"], CONFIG["config"])
                self.assertEqual(found, "2.3.1")
        self.path.write_text('{"modelTopology": {"node": []}}')
        self.assertRefused("graph model")

    def write_saved_model(self, content):
        (self.folder / "saved_model.pb").touch()
        (self.folder / "keras_metadata.pb").write_bytes(content)

    def test_saved_model(self):
        config = {"layers": [], "a": {"class_name": "__tuple__", "items": [1]}}
        root = {"config": config, "keras_version": "2.9.0"}
        self.write_saved_model(metadata({b"root": root, b"root.a": CONFIG}))
        for path in (self.folder, *self.folder.iterdir()):
            entry, version = config_reader.read_config(path)
            self.assertEqual(entry["config"], {"layers": [], "a": [1]})
            self.assertEqual(version, "2.9.0")

    def test_a_subclassed_saved_model_holds_each_recurrent_layer_once(self):
        lstm = {"class_name": "LSTM", "config": {"return_sequences": True}}
        both = {"class_name": "Bidirectional", "config": {"layer": lstm}}
        nodes = {
            b"root": {"class_name": "Own", "name": "own"},
            b"root.a": both,
            b"root.a-1": {"class_name": "Encoder"},
            b"root.a-1.lstm": lstm,
            b"root.a.forward_layer": lstm,
        }
        self.write_saved_model(metadata(nodes))
        entry, _ = config_reader.read_config(self.folder)
        self.assertEqual(entry["config"]["held"], [both, lstm])

    def test_damaged_saved_model(self):
        whole = metadata({b"root": {"config": {"layers": []}}})
        cut_off = [whole[:size] for size in range(2, len(whole))]
        for content in (*cut_off, b"\xff" * 99, metadata({b"root": 1})):
            self.write_saved_model(content)
            self.assertRefused("truncated or damaged.*again", self.folder)

    def test_limits(self):
        self.path.write_bytes(b"[" * 10**6)
        self.assertRefused("nested too deeply")
        large = b" " * (config_reader.MAX_BYTES + 1)
        self.path.write_bytes(large)
        self.assertRefused("32 MiB")
        self.write_zip(content=large)
        self.assertRefused("^its architecture is over the limit")
        self.assertRefused("32 MiB")
