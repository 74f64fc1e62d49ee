"""How one client's table differs from the pooled figures. It works that out alone.

A note quotes only values that enough rows hold, since reports get passed around.
"""

from fedps.describing.notes.columns import SiteNote, notes_on
from fedps.describing.notes.note import Note

__all__ = ["Note", "SiteNote", "notes_on"]
