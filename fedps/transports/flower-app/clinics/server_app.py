"""Fit the recipe over the sites, then run FedAvg under SecAgg+ on what they transformed."""

from pathlib import Path

import numpy as np
from flwr.app import Context
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_PARAMS_RECORD
from flwr.serverapp import Grid, ServerApp

from fedps.transports import flower

# SecAgg+ clips each weight to this size, and rounds it to one of 2**22 steps within it.
LARGEST_WEIGHT = 64.0

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    recipe = Path(__file__).parent / str(config["recipe"])
    sites = [name.strip() for name in str(config["sites"]).split(",")]
    timeout = float(config["timeout"])

    result = flower.fit(grid, recipe, sites, timeout=timeout)
    print(result.ledger)
    if config["out"]:
        result.save(str(config["out"]))

    if rounds := int(config["training-rounds"]):
        # Every site has the same columns in the same order, so one model fits them all.
        start = np.zeros(len(result.fitted.get_feature_names_out()) + 1)
        weights = train(grid, context, start, len(sites), rounds, timeout)
        print("Trained weights, with the intercept last:", weights.round(4).tolist())


def train(
    grid: Grid, context: Context, start: np.ndarray, n_sites: int, rounds: int, timeout: float
) -> np.ndarray:
    strategy = FedAvg(
        fraction_evaluate=0.0,
        min_fit_clients=n_sites,
        min_available_clients=n_sites,
        initial_parameters=ndarrays_to_parameters([start]),
        fit_metrics_aggregation_fn=lambda results: {"sites": len(results)},
    )
    # A round needs every site, since means with and without one would give away its weights.
    secure_mean = SecAggPlusWorkflow(
        num_shares=1.0,
        reconstruction_threshold=n_sites,
        max_weight=1,
        clipping_range=LARGEST_WEIGHT,
        timeout=timeout,
    )
    # Flower offers SecAgg+ only for its older strategies, which need this kind of context.
    legacy = LegacyContext(context, ServerConfig(num_rounds=rounds), strategy)
    DefaultWorkflow(fit_workflow=secure_mean)(grid, legacy)

    # Flower only logs a round that it gave up.
    finished = len(legacy.history.metrics_distributed_fit.get("sites", []))
    if finished < rounds:
        raise RuntimeError(
            f"only {finished} of {rounds} training rounds had an answer from every site. See the "
            f"sites' own logs."
        )
    (weights,) = legacy.state.array_records[MAIN_PARAMS_RECORD].to_numpy_ndarrays()
    return weights
