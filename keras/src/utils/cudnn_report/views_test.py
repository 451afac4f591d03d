from xml.etree import ElementTree

from absl.testing import parameterized

from keras.src import layers as L
from keras.src import models
from keras.src import testing
from keras.src.utils.cudnn_report.explain import explain_cudnn


def lines_of(*layers, backend="torch", width=None):
    lines = []
    model = models.Sequential(layers, name="m")
    explain_cudnn(model, backend).summary(width, lines.append)
    return lines[0].splitlines()


def rows_of(*layers):
    rows = [line.split("│") for line in lines_of(*layers)]
    return [[cell.strip() for cell in row[1:-1]] for row in rows if row[1:]]


class ViewsTest(testing.TestCase):
    def test_halves_that_agree_share_a_row(self):
        both = L.Bidirectional(L.LSTM(2, "relu", name="a"), name="both")
        self.assertEqual(rows_of(both), [["both (Bidirectional LSTM)", "no"]])
        self.assertIn("both:", lines_of(both))
        both.backward_layer.unroll = True
        self.assertEqual(
            [row[0] for row in rows_of(both)],
            ["both/forward_a (LSTM)", "both/backward_a (LSTM)"],
        )

    def test_each_reason_is_given_once(self):
        lines = lines_of(
            L.LSTM(2, "relu", name="a"), L.GRU(2, "relu", unroll=True, name="b")
        )
        self.assertEqual("".join(lines).count("activation='relu'"), 1)
        self.assertIn("'relu'", lines[lines.index("a and b:") + 1])
        self.assertIn("unroll=True", lines[lines.index("b:") + 1])

    @parameterized.product(
        name=("[bold]x", ":smile:", "long-name_" * 4, "長" * 30, "x" * 200),
        width=(40, 80),
    )
    def test_a_name_stays_whole_and_plain(self, name, width):
        layer = L.LSTM(2, "relu", name=name)
        lines = lines_of(layer, backend=None, width=width)
        self.assertIn(f"{name}:", lines)
        self.assertIn(f"│ {name} ", "".join(lines))
        if len(name) < 10:
            self.assertLessEqual(max(map(len, lines[:-1])), max(width, 45))

    def test_the_last_line_says_what_to_do(self):
        for layer, backend, step in (
            (L.LSTM(2), "torch", "nothing to do"),
            (L.LSTM(2, "relu", use_cudnn=False), "torch", "nothing to do"),
            (L.GRU(2), "jax", "make the changes above"),
        ):
            last = lines_of(layer, backend=backend)[-1]
            self.assertStartsWith(last, f"Next: {step}")

    def test_the_cost_of_each_fix(self):
        text = " ".join(lines_of(L.LSTM(2, recurrent_dropout=0.2)))
        self.assertRegex(text, r"predictions\s+stay.*regularized\s+less")
        self.assertNotIn("numerics", text)
        text = " ".join(lines_of(L.GRU(2), backend="jax"))
        self.assertNotIn("Cost: nothing", text)

    def test_html_says_what_the_text_says_and_names_stay_text(self):
        name = "<img src=x>&amp;"
        report = explain_cudnn(L.LSTM(2, "relu", name=name), "torch")
        page = ElementTree.fromstring(report._repr_html_())
        self.assertEqual(
            ["".join(cell.itertext()) for cell in page.iter("td")],
            [f"{name} (LSTM)", "no"],
        )
        self.assertIn("Use activation='tanh'.", page.find("ul/li").text)
        self.assertEqual(page[-1][0].text, str(report).splitlines()[-1])
        self.assertEqual(list(page.iter("img")), [])
