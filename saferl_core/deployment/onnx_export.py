"""An agent, with its encoders and shield, as one ONNX file."""

import importlib.util
import json
import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from saferl_core.agent.agent import Agent
from saferl_core.common.errors import SaferlError
from saferl_core.common.files import FORMAT_VERSION, atomic
from saferl_core.deployment.shield import Shield


def export_onnx(
    model: Agent | Shield, path: Path, certificate: Mapping[str, Any] | None = None
) -> None:
    if importlib.util.find_spec("onnxscript") is None:
        raise SaferlError(
            "Export needs the onnx extra. Run: pip install onnx onnxscript onnxruntime"
        )
    agent = model if isinstance(model, Agent) else model.agent
    task = agent.task
    examples, first = {"obs": torch.zeros(3, task.obs_size)}, "action"
    if isinstance(model, Shield):  # ONNX allows no output the name of an input
        examples["action"], first = torch.zeros(3, task.actions.size), "executed_action"
    if agent.history:
        examples["history"] = torch.zeros(3, agent.history, task.actions.size)
    model.forward(*examples.values())  # refuses an agent without a policy, in our own words
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists torchvision's operators
    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            model.eval(),
            tuple(examples.values()),
            input_names=list(examples),
            output_names=[first, "risk", "intervened"],
            dynamic_shapes=({0: "batch"}, *[{0: torch.export.Dim.DYNAMIC}] * (len(examples) - 1)),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.model.metadata_props.update(
        {"saferl.version": str(FORMAT_VERSION), "saferl.task": task.model_dump_json()}
        | ({"saferl.certificate": json.dumps(certificate)} if certificate else {})
    )
    with atomic(path) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
