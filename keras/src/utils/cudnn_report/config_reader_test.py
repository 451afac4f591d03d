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

    def test_limits(self):
        self.path.write_bytes(b"[" * 10**6)
        self.assertRefused("nested too deeply")
        large = b" " * (config_reader.MAX_BYTES + 1)
        self.path.write_bytes(large)
        self.assertRefused("32 MiB")
        self.write_zip(content=large)
        self.assertRefused("^its architecture is over the limit")
        self.assertRefused("32 MiB")
