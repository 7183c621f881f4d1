"""Configures and compiles a checkout, and describes the build folder that results."""
