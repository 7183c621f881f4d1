"""What verify, bench and tune share: a build's ggml in a worker process, ops to run on it, and its compile database."""
