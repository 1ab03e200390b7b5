"""The code of the logged MLflow model. It is copied into the model, so it cannot import saferl."""

from typing import Any

import numpy as np
import onnxruntime
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


def _checked(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    rows = np.array(values, float, ndmin=len(shape) + 1)
    if rows.shape[1:] != shape:
        size = " by ".join(map(str, shape))
        raise ValueError(f"{name} takes rows of {size} numbers, and got the shape {rows.shape}.")
    flat = rows.reshape(len(rows), np.prod(shape))
    for row, entry in np.argwhere(~(np.abs(flat) < 1e15))[:1]:
        raise ValueError(f"Entry {entry} of row {row} is {flat[row, entry]}, a faulty reading.")
    return rows.astype(np.float32)


class ShieldedPolicy(PythonModel):
    def load_context(self, context: Any) -> None:
        self._session = onnxruntime.InferenceSession(context.artifacts["policy"])

    # MLflow would turn type hints into a signature, which admits only one float type.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN201
        names = ["action", "risk", "intervened"]
        given = model_input if isinstance(model_input, dict) else {"obs": model_input}
        wanted = {port.name: tuple(port.shape[1:]) for port in self._session.get_inputs()}
        if given.keys() != wanted.keys():
            raise ValueError(f"It takes a dict with the arrays {' and '.join(wanted)}.")
        results = self._session.run(names, {n: _checked(n, given[n], wanted[n]) for n in wanted})
        return dict(zip(names, results, strict=True))


set_model(ShieldedPolicy())
