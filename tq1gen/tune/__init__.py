"""Times tile choices on the GPU at hand, and writes the best as an architecture spec."""
