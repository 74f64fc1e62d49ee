"""A site: it answers FedPS, and trains a logistic regression on its transformed rows."""

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from scipy.special import expit

from fedps.transports import flower

app = ClientApp()
flower.serve(app)


@app.train()
def train(message: Message, context: Context) -> Message:
    """Ordinary FedAvg. The server sees this reply in clear: the site's policy does not cover it."""
    rows = flower.transformed_rows(context)
    if rows.select_dtypes(exclude="number").shape[1]:
        # NumPy's own error would quote a cell, and Flower would send that to the server.
        raise ValueError("training needs numbers in every column, the target included")
    y = rows.iloc[:, -1].to_numpy(float)
    X = np.column_stack([rows.iloc[:, :-1].to_numpy(float), np.ones(len(rows))])

    (weights,) = message.content.array_records["arrays"].to_numpy_ndarrays()
    for _ in range(50):
        weights = weights - 0.5 * X.T @ (expit(X @ weights) - y) / len(y)

    accuracy = float(np.mean((X @ weights > 0) == y))
    metrics = MetricRecord({"num-examples": len(y), "accuracy": accuracy})
    content = RecordDict({"arrays": ArrayRecord([weights]), "metrics": metrics})
    return Message(content, reply_to=message)
