"""`fedps init` and `fedps flower-app`, which write the files that a run across sites needs."""

import os
import shutil
from pathlib import Path
from typing import Annotated

import typer

import fedps.transports
from fedps.cli.options import option
from fedps.cli.terminal import say, status

# The parts of a site file. `_site_file` fills in the empty values.
_FOR_ALL = """version = 1
name = ""
"""
_FOR_A_CLIENT = """data = ""
# person = "COLUMN"  # if someone may have several rows, the rules then count people
min_clients = 3

[rules]  # what exact totals may show
min_count = 5
min_rows = 10
min_change = 5

[privacy]  # the least that this site accepts
"""
_MASKING = 'mechanism = "masking"\n'
_BUDGET = """mechanism = "dp"
epsilon = 0.0  # for all runs together
"""
_FOR_A_HELPER = 'privacy = "plain"  # it has no rows, so it accepts what its recipe names\n'


def init(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="A site's name, a helper's, or \"server\".")
    ],
    out: Annotated[Path, option("DIR", "The folder for site.toml and the key.")],
    data: Annotated[Path | None, option("FILE", "The site's rows.")] = None,
    epsilon: Annotated[
        float | None, option("E", "Accept only differential privacy, with this budget in all.")
    ] = None,
) -> None:
    """Set up one party of a run across sites, and print its line for the recipe's [roster].

    It never replaces a key or a site file, so run it again to see the line again.
    """
    from fedps.protocol.messages import SERVER
    from fedps.sites.roster import check_name, create_key, read_key, roster_line
    from fedps.sites.site_file import read_config
    from fedps.storage.files import write_atomically
    from privacy import DifferentialPrivacy

    check_name(name)
    if data is not None and name == SERVER:
        raise ValueError('"server" is the server\'s name, and it has no data. Choose another.')
    if data is not None and not data.is_file():
        raise ValueError(f"{data}: there is no such file")
    if epsilon is not None:
        if data is None:
            raise ValueError("--epsilon is the budget of a site's rows, so it needs --data")
        # This refuses a budget that no run could use.
        DifferentialPrivacy(epsilon)

    path = out / "site.toml"
    if path.exists():
        if epsilon is not None:
            _require_budget(path, epsilon)
        status(f"Kept {path} as it is.")
    else:
        out.mkdir(parents=True, exist_ok=True)
        write_atomically(path, _site_file(name, out, data, epsilon).encode())
        status(f"Wrote {path}.")
    config = read_config(path)
    if config.name != name:
        raise ValueError(f'{path} belongs to "{config.name}". Choose another --out.')

    key = Path(config.key)
    if key.exists():
        status(f"Kept the key {key}.")
    else:
        create_key(key)
        status(f"Wrote the key {key}. Keep it secret.")
    status("This line is public, and goes under [roster] in the recipe:")
    typer.echo(roster_line(name, read_key(key)))


def _site_file(name: str, folder: Path, data: Path | None, epsilon: float | None) -> str:
    import tomlkit

    from fedps.protocol.messages import SERVER

    if name == SERVER:
        document = tomlkit.parse(_FOR_ALL)
    elif data is None:
        document = tomlkit.parse(_FOR_ALL + _FOR_A_HELPER)
    elif epsilon is None:
        document = tomlkit.parse(_FOR_ALL + _FOR_A_CLIENT + _MASKING)
    else:
        document = tomlkit.parse(_FOR_ALL + _FOR_A_CLIENT + _BUDGET)
        document.get("privacy", {})["epsilon"] = epsilon
    document["name"] = name
    if data is not None:
        document["data"] = _seen_from(folder, data)
    return tomlkit.dumps(document)


def _require_budget(path: Path, epsilon: float) -> None:
    from fedps.sites.site_file import read_config
    from privacy import DifferentialPrivacy

    mechanisms = read_config(path).policy().mechanisms
    if not any(
        isinstance(own, DifferentialPrivacy) and own.epsilon == epsilon for own in mechanisms
    ):
        raise ValueError(
            f'{path} exists, and `fedps init` never changes it. Set mechanism = "dp" and '
            f"epsilon = {epsilon!r} under its [privacy]."
        )


def _seen_from(folder: Path, file: Path) -> str:
    """A relative path stays one, so that the folders can move together."""
    if file.is_absolute():
        return str(file)
    return Path(os.path.relpath(file.resolve(), folder.resolve())).as_posix()


def flower_app(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
) -> None:
    """Write an example Flower app, which fits a recipe and then trains a model."""
    if folder.exists():
        raise ValueError(f"{folder} exists already. Name a new folder.")
    source = Path(fedps.transports.__file__).with_name("flower-app")
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("__pycache__"))
    say(f"Wrote {folder}. Its recipe is clinics/recipe.toml.")
