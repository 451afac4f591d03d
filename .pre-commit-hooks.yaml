- id: keras-cudnn
  name: Keras models can use cuDNN
  description: Fails if the arguments of a saved LSTM or GRU rule out cuDNN.
  language: python
  entry: keras-cudnn --quiet
  files: \.(keras|h5|hdf5)$
  exclude: \.weights\.h5$
