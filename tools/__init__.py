"""The code behind pip_build.py, which drives git and setuptools."""

import sys

if sys.version_info < (3, 11):
    sys.exit("error: Keras needs Python 3.11 or newer.")
