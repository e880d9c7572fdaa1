"""The two kernels that fused functions have of their own: the elementwise kernel, and the row kernel's chains."""
