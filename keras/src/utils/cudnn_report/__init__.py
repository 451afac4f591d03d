"""Reports on a model's recurrent layers, and converts them for cuDNN.

The `keras-cudnn` command also runs where no framework is installed, and Keras
cannot be imported there. So most of these modules import only the standard
library, rich and the rules in `backend/common`. The ones that need Keras are
`explain`, `live_model`, `machines`, `stand_in` and the converter's.
"""
