"""Says from a model's header where its tensors run, and what is wrong with it."""
