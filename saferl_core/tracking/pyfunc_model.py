"""The code of the logged MLflow model. It is copied into the model, so it cannot import saferl."""

from typing import Any

import numpy as np
import onnxruntime
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class ShieldedPolicy(PythonModel):
    def load_context(self, context: Any) -> None:
        self._session = onnxruntime.InferenceSession(context.artifacts["policy"])

    # MLflow would turn type hints into a signature, which admits only one float type.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN201
        names = ["action", "risk", "intervened"]
        obs, size = np.array(model_input, float, ndmin=2), self._session.get_inputs()[0].shape[1]
        if obs.shape[1:] != (size,):
            raise ValueError(f"It takes rows of {size} numbers, and got the shape {obs.shape}.")
        for row, entry in np.argwhere(~(np.abs(obs) < 1e15))[:1]:
            raise ValueError(f"Entry {entry} of row {row} is {obs[row, entry]}, a faulty reading.")
        results = self._session.run(names, {"obs": obs.astype(np.float32)})
        return dict(zip(names, results, strict=True))


set_model(ShieldedPolicy())
