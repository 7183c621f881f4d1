"""Where a format keeps its weights: the plan that decoders are rendered from, and NumPy pack and unpack."""
