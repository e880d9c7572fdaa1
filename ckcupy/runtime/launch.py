"""A kernel launch, described without addresses."""

from collections.abc import Hashable

from ckcupy.runtime.chips import Chip
from ckcupy.runtime.parameters import ParameterLayout, Struct
from ckcupy.runtime.program import Program
from ckcupy.runtime.records import cached_property, record

SHORT_LAUNCH = 12000  # cycles; up to this length, a programmatic dependent launch always pays


@record
class Launch:
    """A program, its grid and its parameters.

    Attributes:
        use_pdl: Whether the kernel may start while the one before it drains (programmatic dependent launch). Its blocks
            then crowd onto the compute units that are free first, which costs a long launch of few blocks more than it
            gains (H200, 1024³ in float32: 103 us, against 59).
    """

    program: Program
    blocks: int
    shared_bytes: int
    parameters: Struct
    use_pdl: bool = True

    @cached_property
    def layout(self) -> ParameterLayout:
        return ParameterLayout(self.parameters)

    @property
    def kernel(self) -> Hashable:
        """Returns a value that is equal for launches of the same source, and is far quicker to make than that."""
        return self.program.key, self.layout.format

    def source(self, chip: Chip) -> str:
        return self.program.source(chip, self.layout)
