"""Who takes part in a run, and on what terms: keys, a recipe's `[roster]`, and its digest."""

import base64
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import tomlkit
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedps.csvfiles.tables import naming
from fedps.protocol.messages import SERVER
from fedps.protocol.schema import quoted
from fedps.recipes.recipe import Recipe, read_recipe
from fedps.session.coordinator import Coordinator
from fedps.sites.envelopes import Task
from fedps.sites.jobs import tasks_of
from fedps.sites.site_file import SiteConfig
from fedps.storage.files import write_atomically
from privacy import Mechanism, from_config
from privacy.identity import Credentials, digest

_PREFIX = "ed25519:"
_LONGEST_NAME = 64


@dataclass(frozen=True)
class Terms:
    """A party's own copy of the recipe, as a run. `digests` has one for each of its keys."""

    recipe: Recipe
    mechanism: Mechanism
    tasks: list[Task]
    name: str
    credentials: Credentials
    digests: dict[str, bytes]

    @property
    def adversary(self) -> str:
        return adversary_of(self.recipe)

    @property
    def clients(self) -> list[str]:
        return [n for n in self.credentials.roster if n not in (SERVER, *self.mechanism.helpers)]


def adversary_of(recipe: Recipe) -> Literal["active", "passive"]:
    """Sites that have a roster check the server, unless the recipe says otherwise."""
    return recipe.adversary or "active"


def read_terms(path: Path, config: SiteConfig) -> Terms:
    """It raises for whatever would stop the run and needs nobody's rows to be seen."""
    recipe = read_recipe(path, config.check_imports if config.data else None)
    key = read_key(Path(config.key))
    with naming(path):
        mechanism, roster = from_config(recipe.privacy), _keys_in(recipe)
        for name in (config.name, SERVER, *mechanism.helpers):
            if name not in roster:
                raise ValueError(
                    f'its [roster] has no line for "{name}". Add the one that `fedps init` prints '
                    f"for that party."
                )
        if roster[config.name] != key.public_key().public_bytes_raw():
            raise ValueError(
                f'its [roster] has another key for "{config.name}" than {config.key}. That key\'s '
                f"line is: {roster_line(config.name, key)}"
            )
        tables = msgspec.structs.asdict(recipe).items()
        parts = {name: digest("recipe", name, _canonical(table)) for name, table in tables}
        credentials = Credentials(key, roster, digest("terms", *parts.values()))
        terms = Terms(
            recipe, mechanism, tasks_of(recipe, mechanism), config.name, credentials, parts
        )
        Coordinator(terms.clients, mechanism, adversary=terms.adversary)
    return terms


def _canonical(value: Any) -> bytes:
    """The same for files that differ in comments, layout and the order of keys."""
    return msgspec.msgpack.encode(value, order="sorted")


def _keys_in(recipe: Recipe) -> dict[str, bytes]:
    keys: dict[str, bytes] = {}
    for name, text in recipe.roster.items():
        check_name(name)
        if not re.fullmatch(f"{_PREFIX}[A-Za-z0-9+/]{{43}}=", text):
            raise ValueError(
                f'the [roster] line of "{name}" is no key. Paste the whole line that `fedps init` '
                f"prints."
            )
        key = base64.b64decode(text.removeprefix(_PREFIX))
        if twins := [other for other, own in keys.items() if own == key]:
            raise ValueError(f"its [roster] has one key for {quoted([*twins, name])}")
        keys[name] = key
    return keys


def check_name(name: str) -> None:
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable() or name != name.strip():
        raise ValueError(
            f"a party's name has 1 to {_LONGEST_NAME} printable characters and no space at either "
            f"end, unlike {name!r:.80}"
        )


def roster_line(name: str, key: Ed25519PrivateKey) -> str:
    public = base64.b64encode(key.public_key().public_bytes_raw()).decode()
    return tomlkit.dumps({name: _PREFIX + public}).rstrip("\n")


def create_key(path: Path) -> None:
    """Write a key that only its owner can read. It never replaces a file."""
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    # The empty file reserves the name, and hands its permissions on to the key.
    path.touch(0o600, exist_ok=False)
    try:
        write_atomically(path, pem)
    except BaseException:
        path.unlink()
        raise


def read_key(path: Path) -> Ed25519PrivateKey:
    if not path.is_file():
        raise ValueError(f"there is no key at {path}. `fedps init` makes one.")
    try:
        with path.open("rb") as file:
            key = serialization.load_pem_private_key(file.read(2**16), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise ValueError(
            f"{path} is not a key from `fedps init`. Restore it, or move it away and make another."
        )
    return key
