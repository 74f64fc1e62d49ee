"""What kind of file a path holds, by its suffix in any letter case."""

import re
from pathlib import Path

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
# How files begin that are not text, and the way out if one is named as if it were.
_SIGNATURES = {
    rb"PK\x03\x04": "a workbook or a zip archive. End its name in .xlsx, or unpack it",
    rb"\xd0\xcf\x11\xe0": "an .xls workbook, or has a password. Save it as .xlsx, with none",
    rb"PAR1\x15": "a Parquet file. End its name in .parquet",
    rb"\x1f\x8b\x08": "compressed. End its name in .gz",
    rb"BZh[1-9]1AY&SY": "compressed. End its name in .bz2",
    rb"\x28\xb5\x2f\xfd": "compressed. End its name in .zst",
}


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def compression_of(path: Path) -> str | None:
    """Arrow's name for the codec. Its own detection knows only suffixes in lower case."""
    return _CODECS.get(path.suffix.lower())


def check_supported(path: Path) -> None:
    if not path.is_file():
        raise ValueError("it is not a regular file" if path.exists() else "there is no such file")
    if path.suffix.lower() in (".xls", ".xlsb", ".ods"):
        raise ValueError("it is a workbook of another kind. Save it as .xlsx, or the sheet as CSV.")
    if path.suffix.lower() in (".zip", ".xz", ".tar", ".7z"):
        raise ValueError("it is an archive. Unpack it; only .gz, .bz2 and .zst are read as such.")


def check_not_misnamed(path: Path, start: bytes) -> None:
    """Refuse a file whose first bytes show another format than its suffix does."""
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, start):
            raise ValueError(f"it is not what its suffix {path.suffix!r:.20} says. It is {kind}.")
