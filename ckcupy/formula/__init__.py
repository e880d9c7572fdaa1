"""The compiler for formulas: it traces a NumPy function of one element, and writes it as C++."""
