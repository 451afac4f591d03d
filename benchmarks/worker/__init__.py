"""The code that runs in a worker process, with one Keras and one backend."""
