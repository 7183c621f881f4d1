"""A llama-server for a model and this machine, kept in the user's cache."""
