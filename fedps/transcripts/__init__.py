"""Read a recorded transcript as a curious server would."""

from fedps.transcripts.cells import read_cells
from fedps.transcripts.sums import Sum, read_sums, subtract

__all__ = ["Sum", "read_cells", "read_sums", "subtract"]
