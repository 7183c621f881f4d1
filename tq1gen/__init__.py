"""Generates, applies, builds and proves GPU kernels for the ternary types of llama.cpp."""
