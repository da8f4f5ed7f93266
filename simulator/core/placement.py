"""Which process holds which block."""

from collections.abc import Iterator

# A segment is also the most that one call returns as frames, which bounds their memory.
_MAX_SEGMENT_BLOCKS, _MAX_SEGMENT_PLAYERS = 16, 2**20


class BlockPlacement:
    """Assigns segments of consecutive blocks to processes, round-robin. No result depends on it.

    A process can merge the partial results of consecutive blocks, so long segments send fewer of
    them. Short ones keep every process busy on any long range of blocks. The blocks that remain
    after the last full cycle of segments are divided evenly.

    >>> placement = BlockPlacement(block_count=11, block_size=2**18, process_count=2)
    >>> [placement.get_process(block) for block in range(11)]
    [0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 1]

    Attributes:
        process_count: The number of processes that hold a block.
        segment_size: The number of blocks in a full segment, a power of two.
    """

    def __init__(self, block_count: int, block_size: int, process_count: int) -> None:
        self.process_count = min(process_count, block_count)
        max_size = min(_MAX_SEGMENT_BLOCKS, max(1, _MAX_SEGMENT_PLAYERS // block_size))
        self.segment_size = 1 << max_size.bit_length() - 1
        self._cycle_size = self.segment_size * self.process_count
        self._remainder_size = block_count % self._cycle_size
        self._remainder_start = block_count - self._remainder_size

    def get_process(self, block: int) -> int:
        if block < self._remainder_start:
            return block // self.segment_size % self.process_count
        return (block - self._remainder_start) * self.process_count // self._remainder_size

    def get_segment(self, block: int) -> range:
        """Return the segment that contains `block`."""
        if block >= self._remainder_start:
            return self._get_last_segment(self.get_process(block))
        start = block - block % self.segment_size
        return range(start, start + self.segment_size)

    def _get_last_segment(self, process: int) -> range:
        start, stop = (
            self._remainder_start - (-index * self._remainder_size // self.process_count)
            for index in (process, process + 1)
        )
        return range(start, stop)

    def iterate_segments(self, process: int) -> Iterator[range]:
        """Yield the segments of a process, in order."""
        for start in range(process * self.segment_size, self._remainder_start, self._cycle_size):
            yield range(start, start + self.segment_size)
        if segment := self._get_last_segment(process):
            yield segment

    def count_blocks(self, process: int) -> int:
        return self._remainder_start // self.process_count + len(self._get_last_segment(process))
