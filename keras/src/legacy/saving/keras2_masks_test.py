import itertools
import json
import os

import numpy as np
from absl.testing import parameterized

from keras.src import layers
from keras.src import testing
from keras.src.models.model import model_from_json
from keras.src.saving import saving_api

X = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32")
PADDED = X * np.float32([1, 1, 0, 0])[:, None]


def entry(class_name, name, *inputs, **config):
    nodes = [[[source, 0, 0, {}] for source in inputs]] if inputs else []
    saved = {"class_name": class_name, "config": {"name": name, **config}}
    return {**saved, "name": name, "inbound_nodes": nodes}


def start(name, *shape):
    return entry("InputLayer", name, batch_input_shape=[None, *shape])


def functional(name, *inputs, entries):
    starts = [[e["name"], 0, 0] for e in entries if not e["inbound_nodes"]]
    ends = [[entries[-1]["name"], 0, 0]]
    graph = {"input_layers": starts, "output_layers": ends}
    return entry("Model", name, *inputs, layers=entries, **graph)


def load(*entries, version="2.2.4"):
    config = functional("model", entries=entries)
    return model_from_json(json.dumps({**config, "keras_version": version}))


MASKINGS = {
    "plain": entry("Masking", "masked", "x"),
    "wrapped": entry(
        "TimeDistributed", "masked", "x", layer=entry("Masking", "inner")
    ),
    "nested": functional(
        "masked", "x", entries=[start("i", 4, 3), entry("Masking", "m", "i")]
    ),
}


class Keras2MasksTest(testing.TestCase):
    def test_decoder_applies_its_mask_beside_a_state(self):
        decoder = entry("GRU", "gru", "masked", "h", units=3, go_backwards=True)
        model = load(
            start("x", 4, 3), start("h", 3), MASKINGS["plain"], decoder
        )
        expected = model.get_layer("gru")(X[:, :2], initial_state=X[:, 0])
        self.assertAllClose(model([PADDED, X[:, 0]]), expected)

    @parameterized.parameters(
        ("Add", "plain"),
        ("Concatenate", "wrapped"),
        ("Multiply", "nested"),
    )
    def test_one_masked_input_masks_a_merge(self, name, masking):
        model = load(
            *(start("x", 4, 3), start("y", 4, 3), MASKINGS[masking]),
            entry(name, "merge", "masked", "y"),
            entry("GRU", "gru", "merge", units=2),
        )
        merged = getattr(layers, name)()([X[:, :2], X[:, :2]])
        self.assertAllClose(model([PADDED, X]), model.get_layer("gru")(merged))

    def test_merge_reads_masked_values(self):
        merge = entry("Multiply", "merge", "masked", "y")
        model = load(
            start("x", 4, 3), start("y", 4, 3), MASKINGS["plain"], merge
        )
        self.assertAllClose(model([PADDED, X]), PADDED * X)

    @parameterized.parameters(
        itertools.product(
            ("Identity", "Normalization", "Rescaling"),
            ("plain", "graph", "chain"),
        )
    )
    def test_layer_that_ended_a_mask(self, name, form):
        config = {"scale": 1, "offset": 0} if name == "Rescaling" else {}
        end = entry(name, "end", "masked", **config)
        if form == "graph":
            inner = [start("masked", 4, 3), end]
            end = functional("end", "masked", entries=inner)
        elif form == "chain":
            end = entry("Sequential", "end", "masked", layers=[end])
        reader = entry("GRU", "gru", "end", units=2)
        entries = [start("x", 4, 3), MASKINGS["plain"], end, reader]
        chain = entry("Sequential", "model", layers=entries)
        text = json.dumps({**chain, "keras_version": "2.15.0"})
        path = os.path.join(self.get_temp_dir(), "new.keras")
        for model in (load(*entries, version="2.15.0"), model_from_json(text)):
            expected = model.get_layer("gru")(PADDED)
            model.save(path)
            for each in (model, saving_api.load_model(path)):
                self.assertAllClose(each(PADDED), expected, atol=1e-5)

    def test_no_layer_is_added_before_the_first_mask(self):
        scale = entry("Rescaling", "scale", scale=2.0, offset=0.0)
        entries = [start("x", 4, 3), scale, MASKINGS["plain"]]
        chain = entry("Sequential", "model", layers=entries)
        model = model_from_json(json.dumps({**chain, "keras_version": "2.15"}))
        self.assertEqual([x.name for x in model.layers], ["scale", "masked"])

    def test_wrapper_made_no_mask_at_first(self):
        reader = entry("GRU", "gru", "masked", units=2)
        entries = (start("x", 4, 3), MASKINGS["wrapped"], reader)
        model = load(*entries, version="2.1.6")
        self.assertAllClose(model(PADDED), model.get_layer("gru")(PADDED))
