"""What pip_build.py calls. Git and setuptools do the work."""

import sys

if sys.version_info < (3, 11):
    sys.exit("error: Keras needs Python 3.11 or newer.")
