"""Reports which of a model's recurrent layers can use cuDNN, and why not.

Read a model into parts:
- `architecture`: the tree of parts, and how a live model becomes one.
- `config_reader`: gets the architecture's JSON out of a file.
- `saved_architecture`: turns that JSON into parts.
- `dataflow`: the order in which a model calls its parts.

Judge the parts:
- `lost_masks`: follows each mask, to find where padding is read as data.
- `nvidia_gpu`: what a backend would run on a GPU, from a layer's arguments.
- `machines`: what the running backend picks for a live layer.
- `verdict`: turns those answers into the findings on a model.

Show the findings:
- `outline`: what a report says.
- `views`: how that looks in a terminal and in a notebook.
- `report`: the object that users hold, and its gate for tests.
- `explain`: `keras.utils.explain_cudnn`, which does all of the above.

A saved file can be judged where no framework is installed, so importing these
modules must not import the rest of Keras. Only `machines` and `explain` may.
"""
