"""What pip_build.py calls. Uses only the standard library and git."""

import sys

if sys.version_info < (3, 11):
    sys.exit("error: Keras needs Python 3.11 or newer.")
