"""Stock Keras as the judge: the same programs, run in it and in this build."""
