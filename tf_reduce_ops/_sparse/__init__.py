"""Sparse tensors: their reductions, and `tro.sparsify`."""
