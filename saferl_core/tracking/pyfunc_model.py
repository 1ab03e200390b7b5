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
        results = self._session.run(names, {"obs": np.array(model_input, np.float32, ndmin=2)})
        return dict(zip(names, results, strict=True))


set_model(ShieldedPolicy())
