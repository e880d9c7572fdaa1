"""float64 answers from NumPy, with the error that a right kernel may have. They share no code with the kernels."""

from ckcupy.reference import attention, conv, filters, gemm, reduce, rows, search
from ckcupy.reference.estimate import Estimate, apply_formula
from ckcupy.reference.expected import Comparison, Expected, round_to

__all__ = [
    "Comparison",
    "Estimate",
    "Expected",
    "apply_formula",
    "attention",
    "conv",
    "filters",
    "gemm",
    "reduce",
    "round_to",
    "rows",
    "search",
]
