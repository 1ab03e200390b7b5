"""One row through an exported shield in onnxruntime, against a bare two-layer network.

python -m benchmarks.shield_latency data/train_online/shield.safetensors
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from benchmarks.baseline import seconds_each
from saferl_core.api import load_shield
from saferl_core.deployment.onnx_export import export_onnx


def asking(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)

    def repeat(count):
        for _ in range(count):
            session.run(None, inputs)

    return repeat


def main():
    shield = load_shield(sys.argv[1], unfit=True)
    task = shield.agent.task
    obs, action = np.zeros((1, task.obs_size), "f"), np.float32([task.actions.low])
    inputs = {"obs": obs, "action": action}
    if history := shield.agent.layout.history:
        inputs["history"] = np.repeat(action[:, None], history, 1)
    if window := shield.agent.layout.window:
        inputs["readings"] = np.repeat(obs[:, None], window, 1)
    bare = torch.nn.Sequential(
        torch.nn.Linear(task.obs_size, 128), torch.nn.ReLU(), torch.nn.Linear(128, 1)
    )
    with tempfile.TemporaryDirectory() as folder:
        export_onnx(shield, ours := Path(folder, "shield.onnx"))
        torch.onnx.export(
            bare.eval(),
            (torch.from_numpy(obs),),
            theirs := Path(folder, "bare.onnx"),
            input_names=["obs"],
            verbose=False,
        )
        contenders = {
            "shield": asking(ours, inputs),
            "bare network": asking(theirs, {"obs": obs}),
        }
        for name, seconds in seconds_each(contenders, count=1000).items():
            print(f"{name}: {seconds * 1e6:.0f} microseconds")


if __name__ == "__main__":
    main()
