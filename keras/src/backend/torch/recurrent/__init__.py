"""The torch backend's implementations of recurrent layers."""
