"""Failures that are the machine's, not the caller's."""


class SetupError(RuntimeError):
    """Something that the package needs is missing or too old: CuPy, a GPU or a compiler."""


class CompileError(RuntimeError):
    """A kernel did not compile. The message holds the compiler's log."""


class EmulationError(RuntimeError):
    """An emulated kernel did something that is undefined on a GPU."""
