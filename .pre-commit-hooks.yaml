- id: keras-cudnn
  name: Keras models can use cuDNN
  description: Fails if the arguments of a saved LSTM or GRU rule out cuDNN.
  language: python
  entry: keras-cudnn --quiet --skip-non-models
  # An unzipped model has any name, and is found by its config.json.
  files: (?i)\.(keras|h5|hd5|hdf|hdf5|json|model)$|(^|/)keras_metadata\.pb$
  # By default pre-commit leaves out symbolic links.
  types: []
  # Otherwise the files of one unzipped model may go to several processes.
  require_serial: true
