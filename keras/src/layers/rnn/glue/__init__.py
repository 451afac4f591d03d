"""Connects the recurrent layers to the implementations of each backend."""
