"""Which estimators can be fitted, and what each declares of itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import has_fit_parameter

from fedps.protocol.disclosures import DisclosureClass
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps
from fedps.sklearn_compat.private import effective_output, validate_options

Parameters = dict[str, Any]
F = TypeVar("F", bound=Callable[..., Any])


def public_attributes(estimator: Any) -> Parameters:
    return {name: value for name, value in vars(estimator).items() if _is_learned(name)}


def set_attributes(estimator: Any, parameters: Parameters) -> None:
    for name, value in parameters.items():
        if not _is_learned(name):
            raise ValueError(f"{name!r:.60} is not the name of a fitted attribute")
        setattr(estimator, name, value)


def _is_learned(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


@dataclass(frozen=True)
class Declaration:
    """All that FedPS knows of one class of estimator. `fits` explains the public fields."""

    estimator: type
    fit: Callable[[Any, Any], Any]
    check: Callable[[Any], None] | None = None
    build: Callable[[Any, Parameters], None] = set_attributes
    extract: Callable[[Any], Parameters] = public_attributes
    reads_labels: bool = False
    takes_flat: bool = False
    cross_fits: bool = False
    fit_only_options: tuple[str, ...] = ()
    row_wise: bool | Callable[[Any], bool] = False
    by_column: bool | Callable[[Any], bool] = False
    needs_target: bool = False
    domain: Callable[[Any, Sequence[Any], int], Sequence[Any]] | None = None
    # The table that a fitted step makes of another, if `transform` and its names do not tell.
    output: Callable[[Any, Any], Steps[Any]] | None = None
    # A composite's option that lists its named steps.
    parts: str = ""
    # It may train by gradient steps, which the job's `Training` sets.
    trains: bool = False
    disclosure: str = DisclosureClass.GUARDED_SUMS
    least_group: int = 0
    # Which rows its clients send each other. Its state then stays with them.
    shows_rows: str = ""
    # Options that may have an entry for each column, and the axis along which they do.
    column_options: Mapping[str, int] = field(default_factory=dict)
    # Its output does not tell its input's cells, as a bin's number does not.
    blurs: bool = False
    # What a client's rules can refuse before any total: an exact fit that shows a column's minimum
    # or maximum, and one that fails on a category that it was not told of.
    shows_extremes: bool | Callable[[Any], bool] = False
    needs_every_category: bool | Callable[[Any], bool] = False
    # Clients need not have the same columns. Its table has them all, empty where one lacks them.
    takes_any_columns: bool = False
    # Its output stores one cell for each cell of its input.
    one_hot: bool = False
    encodes_categories: bool = False
    # Options under which it accepts a category that it was not fitted on.
    unknown_options: Mapping[str, Any] = field(default_factory=dict)
    tuple_options: tuple[str, ...] = ()
    function_options: tuple[str, ...] = ()
    # Given the options in a recipe, the defaults under which its output is dense and has names.
    frame_options: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda options: {}
    # What to tell a user whose step is not `row_wise`, or not `by_column`.
    mixes_rows: str = ""
    mixes_columns: str = "Its result mixes their values, so whoever held it could read them."
    # Why the vertical layout refuses it wherever its columns are, and what to use instead.
    not_vertical: str = ""
    # Under DP: the bounds that its input is clipped to, given the declared ones, and its output
    # for a client's rows. No value may make that raise, or change another row.
    accepts: Callable[[Any, Any, Any], tuple[Any, Any]] | None = None
    guarded: Callable[[Any, Any], Any] | None = None

    def __post_init__(self) -> None:
        if self.disclosure not in list(DisclosureClass):
            classes = ", ".join(f'"{each}"' for each in DisclosureClass)
            raise ValueError(f"disclosure must be one of {classes}, not {self.disclosure!r:.60}")

    @property
    def name(self) -> str:
        return class_name(self.estimator)


def class_name(kind: type) -> str:
    # scikit-learn moves classes between private modules, and its names are unique.
    is_sklearn = kind.__module__.startswith("sklearn.")
    return kind.__name__ if is_sklearn else f"{kind.__module__}.{kind.__qualname__}"


_DECLARATIONS: dict[type, Declaration] = {}


def fits(estimator: type, **hooks: Any) -> Callable[[F], F]:
    """Declare how FedPS fits a class of estimator. It decorates `fit(unfitted, table)`.

    That function runs at the server, asks the `Table` for statistics with `yield from`, and returns
    the fitted attributes by name, as numbers, text, arrays, lists and dicts. FedPS adds
    `n_features_in_` and `feature_names_in_`.

    Parameters
    ----------
    estimator : type
        The class.
    check : function, optional
        `check(unfitted)` raises ValueError for options that cannot be honoured, before any message.
    build, extract : function, optional
        `build(unfitted, parameters)` makes the estimator fitted, in place, and also runs on
        loading. `extract(fitted)` is its inverse. By default they set and get public attributes.
    disclosure : {"result only", "guarded sums", "needs consent"}, default "guarded sums"
        What its exact fit shows besides the result. With "needs consent", it is refused before
        any message unless `allow_row_disclosure` is set. Whatever it declares, each statistic and
        query that it asks for is held to its own class.
    least_group : int, default 0
        The fewest rows that an indicator among its columns may mark, if it needs more than
        `min_count`. Under that rule, earlier encoders fold their categories up to this size.
    row_wise : bool or function of the estimator, default False
        Each row of `transform`'s output comes from its own input row alone. Under DP, only then
        can another step follow. For a model it is said of `predict`, and DP needs it for a score.
        The guarantee rests on it, and each client reads its own copy.
    domain : function, optional
        Under DP, `domain(fitted, domains, width)` gives a `Domain` for each output column, from
        those of the input. By default a `by_column` step's bounds are its output on its input's
        bounds, and any other's are estimated from a share of the budget. A wrong domain costs
        accuracy and never privacy, because every query clips its input.
    by_column : bool or function of the estimator, default False
        Each column is fitted and transformed alone. In the vertical layout, each client then runs
        the estimator's own `fit` on its columns.
    needs_target : bool, default False
        Its fit reads y.
    reads_labels : bool, default False
        It is fitted on y and transforms y.
    takes_flat : bool, default False
        It accepts a 1-D column.
    cross_fits : bool, default False
        Its `fit_transform` differs from `transform`.
    encodes_categories : bool, default False
        It learns each column's values as categories, and gives numbers for them. After it, a recipe
        no longer counts those columns as text.
    tuple_options, function_options : tuple of str
        Options that take a tuple or a function, for which a recipe has a list or a function's name.
    fit_only_options : tuple of str
        Options that loading may drop, if the installed scikit-learn lacks them.

    Returns
    -------
    function
        The decorator, which gives `fit` back unchanged.

    Raises
    ------
    TypeError
        From the decorator, for an unknown keyword.
    ValueError
        From the decorator, for an unknown class of disclosure.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.base import BaseEstimator
    >>> import fedps
    >>> class Means(BaseEstimator):
    ...     pass
    >>> @fedps.fits(Means)
    ... def fit_means(unfitted, table):
    ...     return {"means_": (yield from table.moments()).mean}
    >>> fedps.Federation([np.array([[1.0], [3.0]]), np.array([[8.0]])]).fit(Means()).means_
    array([4.])
    """

    def register(fit: F) -> F:
        _DECLARATIONS[estimator] = Declaration(estimator, fit, **hooks)
        return fit

    return register


def declaration_of(estimator: Any) -> Declaration:
    if isinstance(estimator, type):
        raise ValueError(f"pass an estimator, such as {estimator.__name__}(), not its class")
    if type(estimator) not in _DECLARATIONS:
        raise ValueError(_unknown(type(estimator).__name__))
    return _DECLARATIONS[type(estimator)]


def declaration_named(name: str) -> Declaration:
    for declaration in reversed(_DECLARATIONS.values()):
        if declaration.name == name:
            return declaration
    raise ValueError(_unknown(name))


def _unknown(name: str) -> str:
    known = ", ".join(
        sorted(kind.__name__ for kind, d in _DECLARATIONS.items() if not d.takes_any_columns)
    )
    return f"FedPS cannot fit {name!s:.100}. It fits {known}; add your own with fedps.fits."


def is_passive(step: Any) -> bool:
    """Whether a step of a Pipeline or ColumnTransformer is a word, or None, and no estimator."""
    return step is None or (isinstance(step, str) and step in ("passthrough", "drop"))


def has_trait(step: Any, trait: str) -> bool:
    """Whether a step has a declared trait such as "row_wise", which may depend on its options."""
    declared = getattr(declaration_of(step), trait)
    return bool(declared(step) if callable(declared) else declared)


def children(step: Any) -> dict[str, Any]:
    """A composite's steps or branches by name, the passive ones too."""
    named = {name: child for name, child, *_ in getattr(step, declaration_of(step).parts, ())}
    if isinstance(step, ColumnTransformer):
        named["remainder"] = step.remainder
    return named


def steps_in(recipe: Any) -> Iterator[Any]:
    """A recipe and every estimator that it will fit."""
    yield recipe
    for child in children(recipe).values():
        if not is_passive(child):
            yield from steps_in(child)


def check_recipe(recipe: Any, weighted: bool) -> None:
    steps = []
    for step in steps_in(recipe):
        declaration = declaration_of(step)
        validate_options(step)
        if declaration.reads_labels and step is not recipe:
            raise ValueError(
                f"{declaration.name} encodes y, so it cannot be a step among the features. "
                f"Fit it on its own."
            )
        if declaration.check is not None:
            declaration.check(step)
        steps.append(step)
    if weighted and not any(has_fit_parameter(step, "sample_weight") for step in steps):
        raise ValueError(f"nothing in this {type(recipe).__name__} takes a sample_weight")


def is_fitted(estimator: Any) -> bool:
    if isinstance(estimator, Pipeline | FeatureUnion):
        steps = estimator.steps if isinstance(estimator, Pipeline) else estimator.transformer_list
        return all(is_passive(step) or is_fitted(step) for _, step in steps)
    return isinstance(estimator, BaseEstimator) and bool(public_attributes(estimator))


def output_schema(fitted: Any, schema: Schema) -> Schema:
    """The shape of what a fitted transformer makes of a table with this `schema`."""
    names = tuple(str(name) for name in fitted.get_feature_names_out())
    output = effective_output(fitted)
    if output != "default":
        return Schema(len(names), names, library="polars" if output == "polars" else "pandas")
    return Schema(len(names), sparse=getattr(fitted, "sparse_output", schema.sparse))
