"""The one object that users hold."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from sklearn.base import clone

import fedps.catalogue  # noqa: F401
from fedps.core.job import Job, LocalFit, program_of, require_disclosure
from fedps.core.sketch import Sketch
from fedps.core.training import Training
from fedps.describing.describer import Describer, least_rows
from fedps.describing.description import Description, notes_of
from fedps.describing.figures import Figures
from fedps.exposure.ledger import Ledger
from fedps.protocol.comparison import check_search
from fedps.protocol.frames import names_of, ordered_like
from fedps.protocol.party import Helper, Participant
from fedps.protocol.policy import Policy
from fedps.protocol.rows import as_table, as_target
from fedps.protocol.rules import Rules
from fedps.protocol.schema import Label, Schema
from fedps.protocol.sums import Transcript
from fedps.registry import check_recipe, declaration_of, is_fitted
from fedps.session.client import Client
from fedps.session.coordinator import Coordinator, Transport
from fedps.session.fitting import score_program
from fedps.session.in_process import InProcess
from fedps.session.per_client import (
    PerClient,
    are_new_rows,
    by_name,
    checked_dropouts,
    checked_rules,
    column_names,
    in_one_order,
    of_one_client,
)
from fedps.session.progress import Progress, reporting
from fedps.session.rules import check_rules, permitted
from fedps.session.transforming import in_library, transform_parts
from fedps.session.verifying_client import client_for
from fedps.statistics.presence import NO_ROWS
from fedps.vertical.checks import check_vertical
from fedps.vertical.local_steps import kept_estimator
from fedps.vertical.sessions import fit_session
from privacy import ClientLost, Masking, Mechanism
from privacy.identity import fresh_credentials
from privacy.masking.aggregation import warn_of_all_pairs
from privacy.simulation import Message
from privacy.verifier import is_active


class Federation:
    """Clients that fit scikit-learn estimators together, simulated in this process.

    Parameters
    ----------
    parts : list or dict
        One table per client: an array, a sparse matrix, a pandas or polars DataFrame, or an Arrow
        table. A list names the clients `client-0`, `client-1` and so on.
    y : list or dict, optional
        The matching labels. In the vertical layout, a dict with the one client that holds them.
    privacy : Mechanism, default Masking()
        How clients' vectors are added. The default is secure aggregation with pairwise masks.
    layout : "horizontal" or "vertical"
        Whether clients hold rows, or columns of the same rows.
    sketch : Sketch, optional
        Trades exact quantiles for fewer rounds.
    record : bool
        Keep every message in `transcript`.
    allow_row_disclosure : bool
        Permit methods that reveal something about each row.
    dropouts : dict, optional
        In each fit, the named client answers nothing from that round on. The first round is 1.
    restart_on_dropout : bool
        Refit without a lost client, although earlier totals then give away its share.
    rules : Rules or dict, optional
        What every client allows exact totals to show, or a dict of that for some clients by name.
    people : list or dict, optional
        Who each row is about, shaped like `y`, if one person can have several rows. Rules then
        count people and not rows.
    text_columns : list, optional
        Under DP, the columns whose private categories are text although they spell numbers, as
        postcodes do. "y" stands for the labels.
    search : "secure" or "open"
        A secure search compares hidden counts, and shows only its result. An open one takes fewer
        rounds, and shows the server every count on its way. It has no effect under Plain or DP.
    search_width : int, optional
        Into how many parts a quantile search splits a range in each round. Fewer parts take more
        rounds, and an open search then shows fewer cells. By default 64, or fewer for many ranges.
    adversary : "passive" or "active"
        Whether the server follows the protocol, or may cheat. Against an active one, clients sign
        their replies and replay the fit. That needs Masking, or DP over it.
    progress : bool or callable, default True
        A fit that takes over three seconds shows its round and step in a terminal or a notebook.
        False turns that off. A function is called with both as each round begins.

    Raises
    ------
    ValueError
        If a table, a label or an option is not valid, or the mechanism cannot serve this
        many clients.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.preprocessing import StandardScaler
    >>> import fedps
    >>> parts = [np.array([[1.0], [3.0]]), np.array([[8.0]])]
    >>> fed = fedps.Federation(parts, privacy=fedps.Masking())
    >>> fed.fit(StandardScaler()).mean_
    array([4.])
    >>> fed.ledger.rounds
    3
    """

    def __init__(
        self,
        parts: PerClient,
        y: PerClient | None = None,
        *,
        privacy: Mechanism | None = None,
        layout: str = "horizontal",
        sketch: Sketch | None = None,
        record: bool = False,
        allow_row_disclosure: bool = False,
        dropouts: Mapping[str, int] | None = None,
        restart_on_dropout: bool = False,
        rules: Rules | Mapping[str, Rules] | None = None,
        people: PerClient | None = None,
        text_columns: Sequence[Label] = (),
        search: str = "secure",
        search_width: int | None = None,
        adversary: str = "passive",
        progress: bool | Progress = True,
    ) -> None:
        mechanism = Masking() if privacy is None else privacy
        _check_options(mechanism, layout, restart_on_dropout, adversary, sketch, progress)
        self._is_vertical = layout == "vertical"
        self._progress = progress
        tables = by_name(parts, "parts")
        self._coordinator = Coordinator(
            list(tables),
            mechanism,
            restart_on_dropout,
            Transcript() if record else None,
            self._is_vertical,
            adversary=adversary,
        )
        if not is_active(adversary):
            warn_of_all_pairs(mechanism, len(tables))
        labels = in_one_order(self._per_row(y, "y", list(tables)))
        self._target_names = column_names(labels)
        ids = self._per_row(people, "people", list(tables))
        policy = Policy(
            [mechanism],
            allow_row_disclosure,
            allow_cohort_change=restart_on_dropout,
            allow_vertical=self._is_vertical,
            allow_open_search=True,
        )
        self._rules = checked_rules(rules, list(tables))
        if self._is_vertical and any(own != Rules() for own in self._rules.values()):
            raise ValueError("rules cover clients that hold rows. Leave them out in this layout.")
        policies = {own: replace(policy, rules=own) for own in set(self._rules.values())}
        credentials = fresh_credentials(tables if is_active(adversary) else ())
        self._clients: dict[str, Client] = {}
        for name, own_rules in self._rules.items():
            X = permitted(name, as_table(name, tables[name]), own_rules)
            own_policy = policies[own_rules]
            if credentials:
                own_policy = replace(own_policy, credentials=credentials[name])
            self._clients[name] = client_for(
                name, X, labels.get(name), policy=own_policy, people=ids.get(name)
            )
        if isinstance(text_columns, str):
            raise ValueError(f"text_columns must be a list of names, such as [{text_columns!r}]")
        self._text_columns = tuple(text_columns)
        check_search(search)
        self._search = search
        self._search_width = search_width
        self._least_described = least_rows(None if rules is None else self._rules.values())
        self._test_records: dict[str, dict[str, bytes]] = {name: {} for name in tables}
        self._helpers = [Helper(name, policy) for name in mechanism.helpers]
        self._dropouts = checked_dropouts(dropouts or {}, [*tables, *mechanism.helpers])
        self._sketch = sketch
        self._kept: WeakKeyDictionary[LocalFit, dict[str, dict[str, Any]]] = WeakKeyDictionary()
        self._allow_row_disclosure = allow_row_disclosure

    @property
    def ledger(self) -> Ledger:
        """What the fits cost, and who learned what."""
        return self._coordinator.ledger

    @property
    def transcript(self) -> list[Message] | None:
        """With `record=True`, every message so far. Rounds count on from fit to fit."""
        return self._coordinator.transcript

    def describe(
        self,
        by: Label | None = None,
        budget_share: float | None = None,
        keep: Collection[Label] = (),
    ) -> Description:
        """Look at the pooled table, and at how each client differs from it.

        The clients need not agree on their columns yet. y counts as a last column, under its own
        name or "y". Unless `rules` say otherwise, whatever fewer than 5 rows hold is left out.

        The figures are those of pandas. Dates are days since 1970, except in the report, and
        infinities count as missing. A column is left out, with a note, if only some clients have
        it, or if it is numbers at some and text at others. Text is not listed if one client has
        over 20,000 different values in it, and correlations cover up to 500 columns. A pair of
        columns gets none if too few rows have both, or have one without the other.

        Parameters
        ----------
        by : optional
            A column to group by, such as the target. It may have up to 50 values.
        budget_share : float, optional
            Under DP, the share of the whole budget to spend. By default, all that is left.
        keep : list, optional
            Columns to describe although they look like identifiers or free text.

        Returns
        -------
        Description
            Statistics, categories, histograms, correlations and notes.

        Raises
        ------
        ValueError
            If `by` does not suit, or DP lacks a column's bounds or categories.
        ClientLost
            If a client that it needs stops answering.
        BudgetExceeded
            Under DP, if too little of the budget is left.
        """
        if self._is_vertical:
            raise ValueError("in the vertical layout, each client can describe its own columns")
        clients = self._clients.values()
        taken = {label for client in clients for label in Schema.of(client.X).labels}
        names = getattr(next(iter(clients)).y, "name", None), "y", "y (target)"
        target = next(name for name in names if isinstance(name, str) and name not in taken)
        kept = (keep,) if isinstance(keep, str) else tuple(keep)
        describer = Describer(by, target, kept)
        return describe_with(self, describer, budget_share, self._least_described)

    def fit(
        self,
        estimator: Any,
        *,
        sample_weight: PerClient | None = None,
        budget_share: float | None = None,
        training: Training | None = None,
    ) -> Any:
        """A fitted copy of `estimator`, equal to the one that the pooled rows would give.

        Parameters
        ----------
        estimator : scikit-learn estimator
            One that FedPS can fit, or a composite of such. It stays unfitted.
        sample_weight : list or dict, optional
            Weights of 0 or more, shaped like `y`. They reach every step that takes them.
        budget_share : float, optional
            Under DP, the share of the whole budget to spend. By default, all that is left.
        training : Training, optional
            The settings of a model that trains by gradient steps.

        Returns
        -------
        estimator or LocalFit
            A real scikit-learn estimator, or a `LocalFit` if its state cannot be public.

        Raises
        ------
        ValueError
            If the estimator, an option or a client's data cannot be honoured.
        ClientLost
            If a client that the fit needs stops answering.
        BudgetExceeded
            Under DP, if too little of the budget is left.

        Notes
        -----
        KMeans gives a row that ties between centres to the first of them. If a cluster empties,
        an exact fit splits the one with the largest sum of squares. `init` cannot be a function.

        A selector may keep either of two columns whose scores differ only by rounding error.

        A secure search takes about 260,000 comparisons at a time, and an open one about a million
        quantiles. That bounds memory, so very many quantiles take further rounds.
        """
        return self._fit(estimator, sample_weight, budget_share, transform=False, training=training)

    def transform(self, fitted: Any, parts: PerClient | None = None) -> list[Any]:
        """Apply a fitted estimator at every client. Only a `LocalFit` sends any message.

        Parameters
        ----------
        fitted : estimator or LocalFit
            What `fit` gave.
        parts : list or dict, optional
            New rows, one table per client. By default, the clients' own.

        Returns
        -------
        list
            One transformed table per client. A client with no rows gets one with no rows. With a
            `LocalFit`, a client gets None if it dropped out of the fit, or lacks the y to encode.

        Raises
        ------
        ValueError
            If the estimator is not fitted, or refuses a client's rows.
        """
        if isinstance(fitted, LocalFit):
            if declaration_of(fitted.recipe).reads_labels:
                return self._transform_labels(fitted, parts)
            return self._apply(fitted, "transform", parts)
        if self._is_vertical:
            raise ValueError("in the vertical layout, transform takes the LocalFit that fit() gave")
        reads_labels = declaration_of(fitted).reads_labels
        if not is_fitted(fitted):
            raise ValueError(f"this {type(fitted).__name__} is not fitted. Pass what fit() gave.")
        if not hasattr(fitted, "transform"):
            raise ValueError(f"{type(fitted).__name__} has no transform; call its predict")
        if parts is not None:
            tables = by_name(parts, "parts")
            if tables.keys() == self._clients.keys():
                tables = {name: tables[name] for name in self._clients}
        else:
            tables = {name: c.y if reads_labels else c.X for name, c in self._clients.items()}
        if reads_labels:
            if any(labels is None for labels in tables.values()):
                raise ValueError(f"{type(fitted).__name__} transforms y, and there is none")
            labels = in_one_order(tables, self._target_names)
            return transform_parts(fitted, {name: as_target(y) for name, y in labels.items()})
        # A fitted estimator remembers only names that are text.
        first = names_of(next(iter(self._clients.values())).X)
        if parts is not None:
            usual = next(iter(self._rules.values()))
            tables = {
                name: permitted(name, as_table(name, X), self._rules.get(name, usual))
                for name, X in tables.items()
            }
        return transform_parts(fitted, {name: ordered_like(X, first) for name, X in tables.items()})

    def fit_transform(
        self,
        estimator: Any,
        *,
        sample_weight: PerClient | None = None,
        budget_share: float | None = None,
    ) -> list[Any]:
        """Fit, and give each client's transformed rows. TargetEncoder cross-fits here.

        Parameters
        ----------
        estimator : scikit-learn estimator
            One that FedPS can fit, or a composite of such. It stays unfitted.
        sample_weight : list or dict, optional
            Weights of 0 or more, shaped like `y`. They reach every step that takes them.
        budget_share : float, optional
            Under DP, the share of the whole budget to spend. By default, all that is left.

        Returns
        -------
        list
            One transformed table per client.

        Raises
        ------
        ValueError
            If the estimator, an option or a client's data cannot be honoured.
        ClientLost
            If a client that the fit needs stops answering.
        BudgetExceeded
            Under DP, if too little of the budget is left.
        """
        fitted = self._fit(estimator, sample_weight, budget_share, transform=True)
        outputs = [in_library(estimator, client.output) for client in self._clients.values()]
        if all(output is None for output in outputs):
            return self.transform(fitted)
        if unreached := [name for name, c in self._clients.items() if c.output is None]:
            if in_cohort := [name for name in unreached if name in self.ledger.fits[-1].cohort]:
                raise ClientLost(in_cohort, "it missed the encodings for its own folds")
            if isinstance(fitted, LocalFit):
                return outputs
            # Rows that the fit left out never saw their own targets.
            plain = self.transform(fitted)
            return [p if own is None else own for own, p in zip(outputs, plain, strict=True)]
        return outputs

    def predict(self, fitted: LocalFit, parts: PerClient | None = None) -> Any:
        """A vertical BayesianRidge's predictions, which only the client that holds y learns.

        In the horizontal layout, for a Pipeline with a KNNImputer: one result per client.

        Parameters
        ----------
        fitted : LocalFit
            What `fit` gave.
        parts : list or dict, optional
            New rows, one table per client. By default, the clients' own.

        Returns
        -------
        ndarray or list
            One array in the vertical layout, and one per client in the horizontal.

        Raises
        ------
        ValueError
            If the fit cannot predict, or `allow_row_disclosure` is not set.
        """
        if not self._is_vertical:
            return self._apply(fitted, "predict", parts)
        self._kept_for(fitted)
        program_of(fitted, "predict")
        shown = "each row's prediction"
        mechanism = self._coordinator.mechanism
        require_disclosure("predict", shown, self._allow_row_disclosure, mechanism)
        return next(result for result in self._apply(fitted, "predict", parts) if result.ndim == 1)

    def score(
        self,
        fitted: Any,
        parts: PerClient | None = None,
        y: PerClient | None = None,
        *,
        metric: str = "accuracy",
        budget_share: float | None = None,
    ) -> float:
        """A model's metric on all clients' rows, from sums. It equals that of `sklearn.metrics`.

        Parameters
        ----------
        fitted : estimator or LocalFit
            A classifier or a regressor that `fit` gave, or a Pipeline that ends with one.
        parts, y : list or dict, optional
            New rows and their labels, one entry per client. By default, the clients' own. Under
            DP new rows must be other people: all scores on them share a second budget. Copies of
            a client's own rows pay from the first.
        metric : str
            "accuracy", "balanced_accuracy", "auc" or "log_loss" for a classifier, and "rmse" or
            "r2" for a regressor. "auc" is within 1e-4, and averages each class against the rest.
        budget_share : float, optional
            Under DP, the share of those rows' budget to spend. By default, all that is left.

        Returns
        -------
        float
            The metric. Every party learns it.

        Raises
        ------
        ValueError
            If the metric does not suit the model, or a client's data does not.
        ClientLost
            If a client stops answering.
        BudgetExceeded
            Under DP, if too little of the budget is left.
        """
        if self._is_vertical:
            raise ValueError("in the vertical layout, call predict, and score where y is held")
        if parts is not None and y is None:
            raise ValueError("new parts need their labels: score(fitted, parts, y)")
        program = score_program(fitted)
        tables = self._tables(parts)
        held = [client.X for client in self._clients.values()]
        noisy = self._coordinator.mechanism.noisy
        are_new = parts is not None and are_new_rows(list(tables.values()), held, noisy)
        labels = {name: client.y for name, client in self._clients.items()}
        labels |= in_one_order(self._per_row(y, "y", [*tables]), self._target_names)
        recipe, clients = self._clients_for(fitted, tables, labels, are_new)
        job = Job(
            recipe,
            allow_row_disclosure=self._allow_row_disclosure,
            budget_share=budget_share,
            program=program,
            method="score",
            metric=metric,
            new_rows=are_new,
        )
        return float(self._run(job, clients))

    def local_estimators(self, fitted: LocalFit, step: str = "") -> list[Any]:
        """Each client's own scikit-learn estimator from a vertical fit. Nothing is sent.

        A client's BayesianRidge has the `coef_` of its own columns and its share of `intercept_`,
        so the clients' predictions add up to the model's. It has no `sigma_`, and so no
        `return_std`.

        Parameters
        ----------
        fitted : LocalFit
            What `fit` gave.
        step : str
            A place in the recipe, such as "prepare__scale". By default, the whole recipe.

        Returns
        -------
        list
            A copy of each client's estimator, or None for a client that has none.

        Raises
        ------
        ValueError
            If no client has an estimator at that place.
        """
        found = [kept_estimator(kept, step) for kept in self._kept_for(fitted).values()]
        if all(estimator is None for estimator in found):
            raise ValueError(
                f"no client has an estimator of its own at step={step!r}. Name a per-column step "
                f'or a BayesianRidge of a vertical fit, such as step="prepare__scale".'
            )
        return copy.deepcopy(found)

    def _transform_labels(self, fitted: LocalFit, y: PerClient | None) -> list[Any]:
        """Only the client that holds y has a result."""
        encoders = dict(zip(self._clients, self.local_estimators(fitted), strict=True))
        holder = next(name for name, encoder in encoders.items() if encoder is not None)
        labels = self._per_row(y, "y", [holder]) or {holder: self._clients[holder].y}
        (result,) = transform_parts(encoders[holder], labels)
        return [result if name == holder else None for name in self._clients]

    def _per_row(self, values: PerClient | None, what: str, names: list[str]) -> dict[str, Any]:
        if values is None:
            return {}
        if self._is_vertical:
            return of_one_client(values, what, names)
        return by_name(values, what, names)

    def _fit(
        self,
        estimator: Any,
        sample_weight: PerClient | None,
        budget_share: float | None,
        transform: bool,
        **settings: Any,
    ) -> Any:
        declaration_of(estimator)
        recipe = clone(estimator)
        clients = self._clients
        has_rows = any(client.X.shape[0] for client in clients.values())
        if not has_rows and not self._coordinator.mechanism.noisy:
            raise ValueError(NO_ROWS)
        weighted = sample_weight is not None
        weights = self._per_row(sample_weight, "sample_weight", [*clients])
        for name, client in clients.items():
            client.prepare(recipe, weights.get(name))
        job = Job(
            recipe,
            transform=transform,
            weighted=weighted,
            allow_row_disclosure=self._allow_row_disclosure,
            sketch=self._sketch,
            budget_share=budget_share,
            search_width=self._search_width,
            text_columns=self._text_columns,
            **settings,
        )
        check_recipe(recipe, weighted)
        check_rules(recipe, self._rules, self._coordinator.mechanism.noisy)
        if self._is_vertical:
            job = replace(job, program=fit_session)
            holders = [name for name, client in clients.items() if client.X.shape[1]]
            target = next((name for name, client in clients.items() if client.y is not None), None)
            check_vertical(job, self._coordinator.mechanism, holders, target)
        fitted = self._run(job, clients)
        if isinstance(fitted, LocalFit):
            self._kept[fitted] = {name: client.kept for name, client in clients.items()}
            for client in clients.values():
                client.kept = {}
        return fitted

    def _apply(self, fitted: LocalFit, method: str, parts: PerClient | None) -> list[Any]:
        """One more session, in which clients use the state that they kept."""
        self._kept_for(fitted)
        program = program_of(fitted, method)
        _, clients = self._clients_for(fitted, self._tables(parts), {})
        job = Job(
            fitted.recipe,
            transform=True,
            allow_row_disclosure=self._allow_row_disclosure,
            program=program,
            method=method,
        )
        self._run(job, clients)
        if unreached := [n for n in self.ledger.fits[-1].cohort if clients[n].output is None]:
            raise ClientLost(unreached, "it missed its result")
        return [in_library(fitted.recipe, client.output) for client in clients.values()]

    def _tables(self, parts: PerClient | None) -> dict[str, Any]:
        if parts is None:
            return {name: client.X for name, client in self._clients.items()}
        given = by_name(parts, "parts", [*self._clients])
        return {n: permitted(n, as_table(n, given[n]), rules) for n, rules in self._rules.items()}

    def _clients_for(
        self, fitted: Any, tables: dict[str, Any], y: dict[str, Any], are_new: bool = False
    ) -> tuple[Any, dict[str, Client]]:
        """The recipe of a fit, and clients that hold these rows for a session that applies it."""
        is_local = isinstance(fitted, LocalFit)
        clients = {}
        recipe = fitted.recipe if is_local else clone(fitted)
        for name, own in self._clients.items():
            X = ordered_like(tables[name], names_of(own.X))
            # Only a budget is kept apart: exact totals of any two tables can be subtracted.
            has_own_budget = are_new and self._coordinator.mechanism.noisy
            records = self._test_records[name] if has_own_budget else own.records
            people = own.people if X is own.X else None
            clients[name] = client_for(
                name, X, y.get(name), policy=own.policy, records=records, people=people
            )
            clients[name].prepare(recipe)
            clients[name].kept = self._kept_for(fitted)[name] if is_local else {}
        return recipe, clients

    def _kept_for(self, fitted: LocalFit) -> dict[str, dict[str, Any]]:
        if not isinstance(fitted, LocalFit) or fitted not in self._kept:
            raise ValueError("this is no LocalFit of this Federation. Pass what its fit() gave.")
        return self._kept[fitted]

    def _run(self, job: Job, clients: Mapping[str, Client]) -> Any:
        job = replace(job, search=self._search)
        for client in clients.values():
            client.approve(job, self._coordinator.mechanism)
        transport = self._transport([*clients.values(), *self._helpers])
        try:
            with reporting(self._progress) as progress:
                self._coordinator.progress = progress
                return self._coordinator.fit(job, transport)
        finally:
            for client in clients.values():
                client.forget()

    def _transport(self, parties: Sequence[Participant]) -> Transport:
        """What carries one session. Experiments extend it."""
        return InProcess(parties, self._dropouts)


def _check_options(
    mechanism: Any,
    layout: str,
    restart_on_dropout: bool,
    adversary: str,
    sketch: Any,
    progress: Any,
) -> None:
    if not isinstance(mechanism, Mechanism):
        raise ValueError(f"privacy must be a mechanism, such as Masking(), not {mechanism!r}")
    if layout not in ("horizontal", "vertical"):
        raise ValueError(f'layout must be "horizontal" or "vertical", not {layout!r}')
    if layout == "vertical" and restart_on_dropout:
        raise ValueError("restart_on_dropout cannot replace a client's columns. Leave it out.")
    if layout == "vertical" and is_active(adversary):
        raise ValueError('the vertical layout cannot meet adversary="active"')
    if not isinstance(sketch, Sketch | None):
        raise ValueError(f"sketch must be None or a Sketch(rank_error=...), not {sketch!r}")
    if not (isinstance(progress, bool) or callable(progress)):
        raise ValueError(f"progress must be True, False or a function, not {progress!r:.60}")


def describe_with(
    federation: Federation, describer: Describer, budget_share: float | None, min_count: int
) -> Description:
    """`Federation.describe`, for callers that have their own describer, as a recipe does."""
    fitted = federation._fit(describer, None, budget_share, transform=False, min_count=min_count)
    figures = Figures.of(fitted.figures_)
    notes = []
    for client in federation._clients.values():
        # A client that dropped out has not been sent the figures.
        if client.fitted is not None:
            notes += notes_of(client.name, client.X, client.y, figures, client.people)
    return Description(figures, notes, federation.ledger.fits[-1].verdict())
