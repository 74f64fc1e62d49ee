"""Users' CSV, Parquet and Excel files. One that could be misread is refused, with the way out."""

from fedps.csvfiles.options import ReadOptions
from fedps.csvfiles.tables import read_table

__all__ = ["ReadOptions", "read_table"]
