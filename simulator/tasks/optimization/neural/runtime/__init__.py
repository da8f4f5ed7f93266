"""Everything that needs PyTorch. It is imported only for a run with `model=`."""
