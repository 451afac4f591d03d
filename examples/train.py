"""A script as tutorials write it, for `keras-cudnn examples/train.py`."""

import keras
from keras import layers

RATE = 0.2

model = keras.Sequential([keras.Input((20, 8))])
model.add(layers.LSTM(64, recurrent_dropout=RATE, return_sequences=True))
model.add(layers.Bidirectional(layers.GRU(32, "relu")))
model.add(layers.Dense(1))
