"""Finds blockers in scripts and notebooks, without running them.

A file goes through these modules in turn:

- `reading` parses it, after `magics` has removed IPython's syntax.
- `scopes` finds the statements that may have given a name its value.
- `values` says which of the `kinds` an expression may be.
- `layers` finds each recurrent layer, and its arguments, by `keras_names`.
- `verdicts` puts those to the rules in the patched Keras.
- `check` prints the findings.
"""
