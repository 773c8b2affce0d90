"""Vector environments: the tensor interface, its adapters, batches and workers."""
