"""A PyTorch model for `fedps run`: a small convolutional network on square grey images."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters


class ConvNet:
    """All its state is in its parameters. Buffers, such as BatchNorm's, would not be averaged."""

    def __init__(self, n_features, n_classes, channels=8):
        side = math.isqrt(n_features)
        self.network = nn.Sequential(
            nn.Unflatten(1, (1, side, side)),
            nn.Conv2d(1, channels, 3, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(channels * n_features, n_classes),
        )

    def initial(self, rng):
        torch.manual_seed(int(rng.integers(2**63)))
        for layer in self.network:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.reset_parameters()
        return self._flat()

    def train(self, parameters, X, y, *, epochs, batch_size, learning_rate, rng, correction=None):
        self._load(parameters)
        weights = list(self.network.parameters())
        optimizer = torch.optim.SGD(weights, lr=learning_rate)
        X, y = torch.tensor(X), torch.tensor(y, dtype=torch.long)
        for _ in range(epochs):
            for rows in torch.tensor(rng.permutation(len(y))).split(batch_size):
                loss = nn.functional.cross_entropy(self.network(X[rows]), y[rows])
                if correction is not None:
                    # The gradient of this product is the correction itself.
                    loss = loss + parameters_to_vector(weights) @ torch.tensor(
                        correction(self._flat())
                    )
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        return self._flat()

    def predict(self, parameters, X):
        return self.predict_proba(parameters, X).argmax(axis=1)

    @torch.no_grad()
    def predict_proba(self, parameters, X):
        self._load(parameters)
        return self.network(torch.tensor(X)).double().softmax(dim=1).numpy()

    def _load(self, parameters):
        flat = torch.tensor(np.asarray(parameters, np.float32))
        vector_to_parameters(flat, self.network.parameters())

    def _flat(self):
        return parameters_to_vector(self.network.parameters()).detach().numpy()
