from xml.etree import ElementTree

from keras.src import layers
from keras.src import testing
from keras.src.utils.cudnn_report.explain import explain_cudnn


class HtmlViewTest(testing.TestCase):
    def test_says_what_the_text_says_and_names_stay_text(self):
        name = "<img src=x>&amp;"
        report = explain_cudnn(layers.LSTM(2, "relu", name=name), "torch")
        page = ElementTree.fromstring(report._repr_html_())
        self.assertEqual(
            ["".join(cell.itertext()) for cell in page.iter("td")],
            [f"{name} (LSTM)", "no"],
        )
        self.assertIn("Use activation='tanh'.", page.find("ul/li").text)
        self.assertEqual(page[-1][0].text, str(report).splitlines()[-1])
        self.assertEqual(list(page.iter("img")), [])
