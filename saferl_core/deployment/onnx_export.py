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
from saferl_core.common.secrets import masked_json
from saferl_core.deployment.shield import Shield

Model = Agent | Shield


def agent_of(model: Model) -> Agent:
    return model if isinstance(model, Agent) else model.agent


def require_extra(*modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise SaferlError(
            "Export needs the onnx extra. Run: pip install onnx "
            "onnxscript onnxruntime emx-onnx-cgen"
        )


def example_inputs(model: Model, rows: int) -> dict[str, torch.Tensor | None]:
    """In the order of `forward`. Those that the model does not read are None."""
    layout = agent_of(model).layout
    examples: dict[str, torch.Tensor | None] = {"obs": torch.zeros(rows, layout.obs_size)}
    if isinstance(model, Shield):
        examples["action"] = torch.zeros(rows, layout.action_size)
    past = {
        "history": (layout.history, layout.action_size),
        "readings": (layout.window, layout.obs_size),
    }
    return examples | {
        k: torch.zeros(rows, *shape) if shape[0] else None for k, shape in past.items()
    }


def onnx_graph(model: Model, one_row: bool = False) -> Any:
    require_extra("onnxscript")
    examples = example_inputs(model, 1 if one_row else 3)
    examples = {name: example for name, example in examples.items() if example is not None}
    model(**examples)  # refuses an agent without a policy, in our own words
    batch = {name: {0: "batch" if name == "obs" else torch.export.Dim.DYNAMIC} for name in examples}
    first = "executed_action" if isinstance(model, Shield) else "action"  # no input's name will do
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists torchvision's operators
    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            model.eval(),
            (),
            kwargs=examples,
            input_names=list(examples),
            output_names=[first, "risk", "intervened"],
            dynamic_shapes=None if one_row else batch,
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    return program.model_proto


def export_onnx(model: Model, path: Path, notes: Mapping[str, str] | None = None) -> None:
    """`notes` go into the file's metadata."""
    require_extra("onnxscript")
    _require_replaceable(path, isinstance(model, Shield))
    graph, task = onnx_graph(model), agent_of(model).task
    task = task.model_copy(update={"kwargs": task.kwargs and masked_json(task.kwargs)})
    metadata = {"version": str(FORMAT_VERSION), "task": task.model_dump_json(), **(notes or {})}
    agent = model.agent if isinstance(model, Shield) else model
    metadata["known_range"] = json.dumps(agent.known_range.tolist())
    for name, value in metadata.items():
        graph.metadata_props.add(key=f"saferl.{name}", value=value)
    with atomic(path) as partial:
        partial.write_bytes(graph.SerializeToString())


def _require_replaceable(path: Path, is_shield: bool) -> None:
    import onnx
    from google.protobuf.message import DecodeError

    if not path.exists():
        return
    try:
        old = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        old = onnx.ModelProto()
    if not any(note.key == "saferl.version" for note in old.metadata_props):
        raise SaferlError(f"{path} exists, and saferl did not write it. Choose another --out.")
    if is_shield != any(port.name == "action" for port in old.graph.input):
        held = "an agent" if is_shield else "a shield alone"
        raise SaferlError(f"{path} holds {held}, which this would replace. Choose another --out.")
