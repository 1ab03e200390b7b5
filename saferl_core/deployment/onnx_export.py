"""An agent, with its encoders and shield, as one ONNX file."""

import importlib.util
import logging
import warnings
from pathlib import Path

import torch

from saferl_core.agent.agent import Agent
from saferl_core.common.errors import SaferlError
from saferl_core.common.files import FORMAT_VERSION, atomic


def export_onnx(agent: Agent, path: Path) -> None:
    if importlib.util.find_spec("onnxscript") is None:
        raise SaferlError(
            "Export needs the onnx extra. Run: pip install onnx onnxscript onnxruntime"
        )
    example = torch.zeros(3, agent.task.obs_size)
    agent.predict(example.numpy())  # refuses a model without a task policy, in our own words
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists torchvision's operators
    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            agent.eval(),
            (example,),
            input_names=["obs"],
            output_names=["action", "risk", "intervened"],
            dynamic_shapes=({0: "batch"},),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.model.metadata_props.update(
        {"saferl.version": str(FORMAT_VERSION), "saferl.task": agent.task.model_dump_json()}
    )
    with atomic(path) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
