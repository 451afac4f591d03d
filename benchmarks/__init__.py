"""Times this build against stock Keras and the bare framework."""
