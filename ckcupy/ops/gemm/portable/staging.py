"""How a block of the portable kernel brings one operand's tiles to shared memory.

`Staging` serves any operand on any chip. Its subclasses are for aligned operands on AMD chips, and use the copies of
kernels/tile/buffer_copy.h.
"""

from ckcupy.ops.gemm.instructions.mma import FragmentLayout, Swizzle
from ckcupy.ops.gemm.operand import SWIZZLE_ROWS, LoadConfig, Operand
from ckcupy.runtime.chips import WORD, Chip
from ckcupy.runtime.program import Part, template
from ckcupy.runtime.records import cached_property, record
from ckcupy.runtime.tensors import WIDEST_ACCESS

MAX_PACK_BYTES = 8


@record
class Staging:
    operand: Operand
    fragment: FragmentLayout
    swizzle: Swizzle
    rows: int
    k: int
    threads: int
    skips_rows: bool

    def best_on(self, chip: Chip, stages: int) -> "Staging":
        """Returns the fastest way that this chip has for the same tiles."""
        is_converted = self.operand.dtype != self.fragment.dtype
        if not chip.is_amd or is_converted or not self.operand.fits_buffer_loads(self.rows, self.k):
            return self
        if self.has_narrow_fragments and (transposing := TransposingStaging(**vars(self))).load_bytes >= WORD:
            return transposing
        lines_at_once = self.threads * self.chunk // (self.k if self.operand.is_row_major else self.rows)
        is_chunked = self.swizzle.unit == WIDEST_ACCESS and lines_at_once >= SWIZZLE_ROWS
        is_direct = chip.has_wide_loads_to_lds and stages > 1 and is_chunked
        return (DirectStaging if is_direct else BufferStaging)(**vars(self))

    @property
    def chunk(self) -> int:
        """Returns the number of elements in 16 bytes of shared memory."""
        return WIDEST_ACCESS // self.fragment.dtype.itemsize

    @property
    def row_bytes(self) -> int:
        return self.k * self.fragment.dtype.itemsize

    @property
    def tile_bytes(self) -> int:
        return self.rows * self.row_bytes

    @property
    def thread_words(self) -> int:
        """Returns the words that one thread loads in a step."""
        return self.tile_bytes // (WORD * self.threads)

    @property
    def registers(self) -> int:
        """Returns the registers in which a thread's loads wait, on a chip without cp.async."""
        return self.thread_words

    @cached_property
    def loads_in_chunk(self) -> int:
        """Returns into how many loads the operand's alignment cuts 16 bytes."""
        return self.chunk // self.operand.load_width(self.chunk)

    @property
    def has_narrow_fragments(self) -> bool:
        """Returns whether fragments would be read from shared memory in less than whole words."""
        is_transposed_by_read = self.fragment.uses_ldmatrix or self.fragment.has_transposed_read
        return self.fragment.dtype.itemsize < (2 if is_transposed_by_read else WORD) and not self.operand.is_row_major

    def loader(self) -> Part:
        vector = self.operand.load_width(self.chunk)
        return self.operand.loader(LoadConfig(self._tile, self.threads, self.rows, vector, self.skips_rows))

    @property
    def _tile(self) -> str:
        return template("SharedTile", self.fragment.dtype, self.rows, self.k, self.operand.is_row_major, *self.swizzle)


class BufferStaging(Staging):
    """Buffer loads fill registers."""

    def loader(self) -> Part:
        return self.operand.buffer_loader(self._copy, self.k)

    @property
    def _copy(self) -> str:
        return template("RegisterCopy", self._tile, self.threads)


class DirectStaging(BufferStaging):
    """Buffer loads go straight to shared memory."""

    registers = 0

    @property
    def _copy(self) -> str:
        return template("DirectCopy", self._tile, self.threads)


class TransposingStaging(BufferStaging):
    """An operand that does not run along K is transposed in registers, so that its fragments are whole words."""

    has_narrow_fragments = False

    @property
    def load_bytes(self) -> int:
        """Returns the width of the loads, of which each thread needs one for each element of a pack."""
        return min(WIDEST_ACCESS, self.thread_words * WORD // self._pack)

    @property
    def _pack(self) -> int:
        return min(self.fragment.k_vector, MAX_PACK_BYTES // self.fragment.dtype.itemsize)

    @property
    def _copy(self) -> str:
        dtype = self.fragment.dtype
        tile = template("PackedTile", dtype, self.rows, self.k, self._pack)
        return template("TransposingCopy", tile, self.threads, self.load_bytes // dtype.itemsize)
