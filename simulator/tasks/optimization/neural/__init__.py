"""PyTorch modules as the model of an optimisation task. Only `runtime` imports PyTorch."""
