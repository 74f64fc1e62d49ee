"""Standard output that takes any text, whatever its encoding."""

import codecs
import io
import sys

_HANDLER = "fedps-spell-out"
_SPELLINGS = {"ε": "epsilon", "δ": "delta", "ρ": "rho", "σ": "sigma", "±": "+/-", "…": "..."}


def spell_out_unprintable() -> None:
    """On Windows, output that goes to a file or a pipe is often cp1252, which has no ε."""
    codecs.register_error(_HANDLER, _spelled_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_HANDLER)


def _spelled_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    characters = error.object[error.start : error.end]
    return "".join(_SPELLINGS.get(c, ascii(c)[1:-1]) for c in characters), error.end
