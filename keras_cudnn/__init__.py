"""The `keras-cudnn` command. It lives outside `keras`, to run before it."""
