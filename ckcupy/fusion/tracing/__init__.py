"""The stand-ins on which a fused function is traced, and the functions that they answer to."""
