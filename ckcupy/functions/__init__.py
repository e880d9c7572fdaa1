"""The drop-in functions: NumPy's rules turn a call into a problem, and the cost model picks its instance."""
