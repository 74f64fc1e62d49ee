"""A site: it answers FedPS, and trains a logistic regression on its transformed rows."""

import numpy as np
from flwr.app import Context, Message, MessageType
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.compat.common.recorddict_compat import fitres_to_recorddict, recorddict_to_fitins
from scipy.special import expit

from fedps.transports import flower

app = ClientApp()
flower.serve(app)


@app.train(mods=[secaggplus_mod])
def train(message: Message, context: Context) -> Message:
    """One round of FedAvg. SecAgg+ masks the weights, but the site's policy does not cover them."""
    if message.metadata.message_type != MessageType.TRAIN:
        # Flower routes "train.default" here too, and SecAgg+ lets that type pass unmasked.
        raise ValueError("this site trains only under SecAgg+")
    rows = flower.transformed_rows(context)
    if rows.select_dtypes(exclude="number").shape[1]:
        # NumPy's own error would quote a cell, and Flower would send that to the server.
        raise ValueError("training needs numbers in every column, the target included")
    y = rows.iloc[:, -1].to_numpy(float)
    X = np.column_stack([rows.iloc[:, :-1].to_numpy(float), np.ones(len(rows))])

    instructions = recorddict_to_fitins(message.content, keep_input=True)
    (weights,) = parameters_to_ndarrays(instructions.parameters)
    for _ in range(50):
        weights = weights - 0.5 * X.T @ (expit(X @ weights) - y) / len(y)

    # SecAgg+ sends the row count and metrics in clear. So sites count equally, and report none.
    result = FitRes(
        Status(Code.OK, ""), ndarrays_to_parameters([weights]), num_examples=1, metrics={}
    )
    return Message(fitres_to_recorddict(result, keep_input=False), reply_to=message)
