- id: keras-cudnn
  name: Keras models can use cuDNN
  description: Fails if the arguments of a saved LSTM or GRU rule out cuDNN.
  language: python
  entry: keras-cudnn --only=models --quiet --skip-non-models
  # An unzipped model has any name, and is found by its config.json.
  files: (?i)\.(keras|h5|hd5|hdf|hdf5|json|model)$|(^|/)keras_metadata\.pb$
  # By default pre-commit leaves out symbolic links.
  types: []
  # Otherwise the files of one unzipped model may go to several processes.
  require_serial: true
- id: keras-cudnn-source
  name: Keras source can use cuDNN
  description: Fails if a script or notebook gives an LSTM or GRU arguments that rule out cuDNN.
  language: python
  entry: keras-cudnn --only=source --skip-non-models
  types_or: [python, jupyter]
  # One process prints one line of totals.
  require_serial: true
