"""Writes GGUF files with the layout of a real model and random weights, for verify to check and bench to time."""
