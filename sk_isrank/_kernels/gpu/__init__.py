"""The kernels again, in Triton, for a GPU. Their arrays are PyTorch's tensors."""
