import keras
@keras.saving.register_keras_serializable()
def mish(x): return x
keras.layers.LSTM(8, activation=mish)

