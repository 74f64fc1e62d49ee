"""A researcher's own model: class centres, which FedAvg averages."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from fedps_experiments.training import fedavg


class Centres:
    def __init__(self, n_features, n_classes, pull=1.0):
        self.shape, self.pull = (n_classes, n_features), pull

    def initial(self, rng):
        return rng.normal(size=self.shape).ravel()

    def train(self, parameters, X, y, **settings):
        centres = parameters.reshape(self.shape)
        for label in np.unique(y):
            row = settings["rng"].choice(X[y == label])
            centres[label] += self.pull * (row - centres[label])
        return parameters

    def predict(self, parameters, X):
        return ((X[:, None] - parameters.reshape(self.shape)) ** 2).sum(axis=2).argmin(axis=1)


class Doomed(Centres):
    """Counts its rounds in the file ROUND_LOG, and kills its process at round KILL_AT."""

    def predict(self, parameters, X):
        log = Path(os.environ["ROUND_LOG"])
        with log.open("a") as file:
            file.write(".")
        if "KILL_AT" in os.environ:
            fedavg._SECONDS_BETWEEN_CHECKPOINTS = 0
            if log.stat().st_size == int(os.environ["KILL_AT"]):
                os.kill(os.getpid(), signal.SIGKILL)
        return super().predict(parameters, X)


class Stalled(Centres):
    """Leaves a file in the folder STALL_IN, if that is set, and then trains for ten minutes."""

    def train(self, parameters, X, y, **settings):
        if "STALL_IN" in os.environ:
            Path(os.environ["STALL_IN"], str(os.getpid())).touch()
            time.sleep(600)
        return super().train(parameters, X, y, **settings)
