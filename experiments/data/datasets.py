"""The data sets: four from UCI, those that scikit-learn bundles, and a user's own tables."""

import os
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets as sklearn_datasets
from sklearn.model_selection import train_test_split

from .own_tables import read_own

COVER_TERRAIN = [
    "Elevation",
    "Aspect",
    "Slope",
    "Horizontal_Distance_To_Hydrology",
    "Vertical_Distance_To_Hydrology",
    "Horizontal_Distance_To_Roadways",
    "Hillshade_9am",
    "Hillshade_Noon",
    "Hillshade_3pm",
    "Horizontal_Distance_To_Fire_Points",
]
COVER_INDICATORS = [f"Wilderness_Area_{i}" for i in range(4)]
COVER_INDICATORS += [f"Soil_Type_{i}" for i in range(40)]
ADULT_COLUMNS = [
    "age",
    "workclass",
    "fnlwgt",
    "education",
    "education-num",
    "marital-status",
    "occupation",
    "relationship",
    "race",
    "sex",
    "capital-gain",
    "capital-loss",
    "hours-per-week",
    "native-country",
    "income",
]
HEART_COLUMNS = [
    "age",
    "sex",
    "cp",
    "trestbps",
    "chol",
    "fbs",
    "restecg",
    "thalach",
    "exang",
    "oldpeak",
    "slope",
    "ca",
    "thal",
    "num",
]
HEART_SITES = ("cleveland", "hungarian", "switzerland", "va")
_SOURCES = {
    "cover": ("covtype.data.gz", "https://archive.ics.uci.edu/dataset/31/covertype"),
    "adult": ("adult.data and adult.test", "https://archive.ics.uci.edu/dataset/2/adult"),
    "bank": ("bank-full.csv", "https://archive.ics.uci.edu/dataset/222/bank+marketing"),
    "heart": ("the processed.*.data", "https://archive.ics.uci.edu/dataset/45/heart+disease"),
}
_ARCHIVES = {"cover": "covertype.zip", "heart": "heart+disease.zip"}
BUNDLED = ("breast_cancer", "diabetes", "digits", "iris", "wine")
NAMES = (*_SOURCES, *BUNDLED)
# Past these limits, a label is more likely a quantity than a class.
_MOST_NUMBERED_CLASSES = 20
_FEWEST_ROWS_PER_CLASS = 5

# One of NAMES, a path, or a path for each site.
Name = str | tuple[str, ...]

# Threads of one worker may serve several experiments, so it cannot change its working directory.
_folder: ContextVar[Path | None] = ContextVar("folder", default=None)


@dataclass(frozen=True)
class Dataset:
    """Features, class numbers from 0, and the column that feature skew sorts by unless told.

    `classes` holds the label behind each class number, and is named after the label's column. For
    regression, `y` holds floats. A data set may bring its rows' `sites`, and its own `split` into
    training and test rows.
    """

    X: pd.DataFrame
    y: np.ndarray
    skew_feature: str
    classes: pd.Index | None = None
    sites: pd.Categorical | None = None
    split: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def n_classes(self) -> int:
        """1 for regression."""
        return 1 if self.y.dtype.kind == "f" else int(self.y.max()) + 1

    @property
    def y_scale(self) -> float:
        return float(self.y.std()) if self.n_classes == 1 else 1.0

    @property
    def targets(self) -> np.ndarray:
        """What a model learns: class numbers, or the standardised y."""
        if self.n_classes > 1:
            return self.y
        return ((self.y - self.y.mean()) / self.y_scale).astype(np.float32)

    @property
    def strata(self) -> np.ndarray:
        """What label skew shares out: classes, or the tenths of y."""
        if self.n_classes > 1:
            return self.y
        return np.searchsorted(np.quantile(self.y, np.arange(1, 10) / 10), self.y)


def own_files(name: Name) -> list[Path]:
    return [] if name in NAMES else list(map(Path, [name] if isinstance(name, str) else name))


@contextmanager
def relative_to(folder: Path) -> Iterator[None]:
    """Look for a user's files as a process that runs in `folder` would."""
    token = _folder.set(None if folder == Path.cwd() else folder)
    try:
        yield
    finally:
        _folder.reset(token)


def located(path: Path) -> Path:
    folder = _folder.get()
    return path if folder is None else folder / path


def title(name: Name) -> str:
    return name if isinstance(name, str) else " + ".join(name)


def text_columns(X: pd.DataFrame) -> list[str]:
    return [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]


def default_steps(name: Name, X: pd.DataFrame) -> list[dict[str, Any]]:
    """The paper's recipe: ordinal codes, then standard scaling. Missing values get the mean."""
    coded = COVER_INDICATORS if name == "cover" else text_columns(X)
    steps: list[dict[str, Any]] = []
    if coded:
        unknown = {"handle_unknown": "use_encoded_value", "unknown_value": -1}
        steps.append({"use": "OrdinalEncoder", "columns": coded, **unknown})
    if X.isna().any(axis=None):
        steps.append({"use": "SimpleImputer", "columns": "all", "keep_empty_features": True})
    return [*steps, {"use": "StandardScaler", "columns": "all"}]


def load(
    name: Name,
    data: str | None = None,
    csv: Mapping[str, Any] | None = None,
    regression: bool = False,
) -> Dataset:
    """A data set by name or by path. `data` is where UCI's files are; `csv` tells how to read."""
    if regression and name in NAMES and name != "diabetes":
        raise ValueError(f'{name} has classes, and the metric "rmse" is for regression')
    build = _with_target if regression else _labelled
    if name in BUNDLED:
        X, y = getattr(sklearn_datasets, f"load_{name}")(return_X_y=True, as_frame=True)
        return build(X, y, title(name))
    if not isinstance(name, str) or name not in _SOURCES:
        X, y, sites = read_own(own_files(name), dict(csv or {}), located(Path()))
        return replace(build(X, y, title(name)), sites=sites)
    place = data or os.environ.get("FEDPS_DATA")
    if place:
        return _READERS[name](Path(place).expanduser())
    if name == "cover":
        return _fetch_cover()
    raise _absent(name, "neither --data nor FEDPS_DATA is set")


def _with_target(X: pd.DataFrame, target: pd.Series, name: str) -> Dataset:
    y = pd.to_numeric(target, errors="coerce").to_numpy(np.float64)
    is_number = np.isfinite(y)
    if not is_number.all():
        raise ValueError(
            f'{name}: row {np.argmin(is_number) + 1} has no number in "{target.name}", which '
            f'the metric "rmse" needs'
        )
    if len(np.unique(y)) < 2 or X.shape[1] == 0:
        raise ValueError(f"{name}: training needs a target that varies, and 1 feature column")
    return Dataset(X.reset_index(drop=True), y, X.columns[0])


def _labelled(X: pd.DataFrame, labels: pd.Series, name: str, skew: str | None = None) -> Dataset:
    y, classes = pd.factorize(labels, sort=True)
    if (y < 0).any():
        raise ValueError(
            f'{name}: row {np.argmin(y) + 1} has no label in "{labels.name}". Fill it or remove it.'
        )
    if len(classes) < 2 or X.shape[1] == 0:
        raise ValueError(f"{name}: training needs at least 2 classes and 1 feature column")
    if len(classes) > max(100, len(y) // 2):
        raise ValueError(
            f'{name}: "{labels.name}" has {len(classes)} different values in {len(y)} rows. '
            f'Name a column of classes as the label, or set metrics = ["rmse"] to train regressors.'
        )
    classes = classes.rename(labels.name)
    return Dataset(X.reset_index(drop=True), y.astype(np.int64), skew or X.columns[0], classes)


def warn_of_regression_target(name: str, data: Dataset) -> None:
    """Only a warning, because classes can be numbered too."""
    classes = data.classes
    if classes is None or len(classes) <= 2:
        return
    is_quantity = pd.api.types.is_numeric_dtype(classes) and (
        len(classes) > _MOST_NUMBERED_CLASSES or any(value % 1 for value in classes)
    )
    if is_quantity or len(data.y) < _FEWEST_ROWS_PER_CLASS * len(classes):
        warnings.warn(
            f'{name}: "{classes.name}" has {len(classes)} different values in {len(data.y)} rows, '
            f"and looks like a regression target. Each value counts as a class, so accuracy may "
            f'be near 0. If it is a quantity, set metrics = ["rmse"], or set csv.label to another '
            f"column.",
            stacklevel=2,
        )


def _absent(name: str, reason: str) -> ValueError:
    files, address = _SOURCES[name]
    return ValueError(
        f"no {name} data: {reason}. Download {files} from {address}, "
        f"then give the folder as --data or in FEDPS_DATA."
    )


def _read_uci(name: str, place: Path, file: str, width: int, **options: Any) -> pd.DataFrame:
    """Read `file`, packed or not, from a folder or a zip archive, or `place` if it is the file."""
    spellings = (file, f"{file}.gz")
    if place.is_dir():
        found = [place / each for each in (*spellings, f"{name}.zip", _ARCHIVES.get(name, file))]
        place = next(filter(Path.is_file, found), found[0])
    if not place.is_file():
        raise _absent(name, f"{place} does not exist")
    try:
        if place.suffix == ".zip":
            with zipfile.ZipFile(place) as archive:
                members = [m for m in archive.namelist() if Path(m).name in spellings]
                if not members:
                    raise ValueError(f"it holds no {file}")
                packing = "gzip" if members[0].endswith(".gz") else None
                frame = pd.read_csv(archive.open(members[0]), compression=packing, **options)
        else:
            frame = pd.read_csv(place, **options)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise _absent(name, f"{place} is not UCI's {file} ({str(error).strip()})") from error
    if frame.shape[1] != width or frame.isna().any(axis=None):
        raise _absent(name, f"{place} does not have {width} fields in every row")
    return frame


def _cover(table: np.ndarray) -> Dataset:
    X = pd.DataFrame(table[:, :-1].astype(np.int32), columns=COVER_TERRAIN + COVER_INDICATORS)
    return _labelled(X, pd.Series(table[:, -1]), "cover", "Elevation")


def _read_cover(place: Path) -> Dataset:
    frame = _read_uci("cover", place, "covtype.data", 55, header=None, dtype=np.int32)
    return _cover(frame.to_numpy())


def _fetch_cover() -> Dataset:
    try:
        X, y = sklearn_datasets.fetch_covtype(return_X_y=True)
    except OSError as error:
        raise _absent("cover", f"scikit-learn could not download it ({error})") from error
    return _cover(np.column_stack([X, y]))


def _read_adult(place: Path) -> Dataset:
    if place.is_file() and place.suffix != ".zip":
        place = place.parent
    # "?" stays a category of its own, since the paper's recipe has no imputer.
    options = {"header": None, "skipinitialspace": True, "comment": "|"}
    files = [_read_uci("adult", place, f"adult.{part}", 15, **options) for part in ("data", "test")]
    frame = pd.concat(files).set_axis(ADULT_COLUMNS, axis=1)
    labels = frame.pop("income").str.removesuffix(".")
    return _labelled(frame, labels, "adult", "capital-gain")


def _read_bank(place: Path) -> Dataset:
    frame = _read_uci("bank", place, "bank-full.csv", 17, sep=";")
    if not {"y", "duration"} <= set(frame):
        raise _absent("bank", f'the header in {place} lacks "y" or "duration"')
    labels = frame.pop("y")
    return _labelled(frame, labels, "bank", "duration")


def _read_heart(place: Path) -> Dataset:
    """As FLamby's Fed-Heart-Disease prepares and splits it (Ogier du Terrail et al., 2022)."""
    if place.is_file() and place.suffix != ".zip":
        place = place.parent
    files = [_read_uci("heart", place, f"processed.{s}.data", 14, header=None) for s in HEART_SITES]
    frame = pd.concat(files, keys=HEART_SITES).set_axis(HEART_COLUMNS, axis=1)
    frame = frame.drop(columns=["slope", "ca", "thal"]).apply(pd.to_numeric, errors="coerce")
    frame = frame.dropna().astype({"cp": int, "restecg": int})
    sites = pd.Categorical(frame.index.get_level_values(0), HEART_SITES)
    labels = frame.pop("num") > 0
    halves = []
    for site in HEART_SITES:
        rows = np.flatnonzero(sites == site)
        own = labels.to_numpy()[rows]
        strata = own if min(own.sum(), (~own).sum()) > 2 else None
        sizes = {"test_size": 1.0 - 0.66, "train_size": 0.66}
        halves.append(train_test_split(rows, **sizes, random_state=43, stratify=strata))
    train, test = map(np.concatenate, zip(*halves, strict=True))
    X = pd.get_dummies(frame, columns=["cp", "restecg"], drop_first=True, dtype=float)
    return replace(_labelled(X, labels, "heart"), sites=sites, split=(train, test))


_READERS: dict[str, Callable[[Path], Dataset]] = {
    "cover": _read_cover,
    "adult": _read_adult,
    "bank": _read_bank,
    "heart": _read_heart,
}
