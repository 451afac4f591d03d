"""Changes a trained model so that its recurrent layers can use cuDNN.

Decide what to change:
- `plan`: the changes that the table of rules asks for, and that are allowed.
- `stock_keras`: what Keras without these patches will make of the result.

Carry that out on a model in memory:
- `object_copy`: copies the model's objects.
- `converter`: `keras.utils.convert_to_cudnn`, which edits that copy.
- `comparison`: runs both models, and measures how far their outputs differ.

Or on a file:
- `files`: which way a saved model can be converted, or why it cannot.
- `archive`: edits a copy of a `.keras` file, and runs nothing.

Tell the user:
- `result`: what was done, and how that prints.
- `advice`: the call or the command with which a report ends.

A file can be converted where no framework is installed, so only the three
modules for a model in memory may import the rest of Keras.
"""
