"""torch, DeepSpeed and the packages around them."""
