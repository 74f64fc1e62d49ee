"""Fit the recipe over the sites, then run FedAvg on what they transformed."""

from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from fedps.transports import flower

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    recipe = Path(__file__).parent / str(config["recipe"])
    sites = [name.strip() for name in str(config["sites"]).split(",")]

    result = flower.fit(grid, recipe, sites, timeout=float(config["timeout"]))
    print(result.ledger)
    if config["out"]:
        result.save(str(config["out"]))

    if rounds := int(config["training-rounds"]):
        # Every site has the same columns in the same order, so one model fits them all.
        width = len(result.fitted.get_feature_names_out())
        strategy = FedAvg(fraction_evaluate=0.0)
        strategy.start(grid, ArrayRecord([np.zeros(width + 1)]), num_rounds=rounds)
