"""Checks the series on a real NVIDIA GPU. Run shell/gpu.sh."""
