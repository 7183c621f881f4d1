"""Repacks a GGUF in another format without changing a weight."""
