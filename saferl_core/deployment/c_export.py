"""An agent or a shield as C99, for a machine that has no Python."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jinja2
import numpy as np
import torch

from saferl_core.agent.storage import agent_hash
from saferl_core.common.errors import SaferlError
from saferl_core.common.files import atomic
from saferl_core.datasets.past import first_inputs
from saferl_core.deployment.onnx_export import Model, agent_of, onnx_graph, require_extra
from saferl_core.deployment.shield import Shield

_FILES = ("saferl.h", "saferl.c")
_CASES = 12  # of the self-test, in one episode
_CLEAR = 1e-3  # of risk: a case nearer to the threshold could go either way by rounding


def export_c(model: Model, folder: Path, notes: Mapping[str, str], period: float | None) -> None:
    """`notes` go into the header's comment."""
    require_extra("onnxscript", "emx_onnx_cgen")
    agent, is_shield = agent_of(model), isinstance(model, Shield)
    mark = f"/* Written by saferl export: {'a shield alone' if is_shield else 'an agent'}."
    for path in (folder / name for name in _FILES):
        if path.exists() and not path.read_bytes().startswith(mark.encode()):
            raise SaferlError(
                f"{path} exists, and is no export of this kind. Choose another folder."
            )
    if agent.task.actions.choices:
        raise SaferlError("C is written for Box actions only. Export this model as ONNX.")
    networks, weights = _networks(model)
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("c")),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    pages.filters |= {"floats": _floats, "text": _comment_text}
    values = {"task": agent.task, "layout": agent.layout, "is_shield": is_shield, "mark": mark}
    values |= {"notes": notes, "period": period, "hash": agent_hash(agent), "networks": networks}
    values |= {
        "safe_action": agent.safe_action.tolist(),
        "cases": _cases(model),
        "weights": weights,
    }
    for name in _FILES:
        with atomic(folder / name) as partial:
            partial.write_text(pages.get_template(f"{name}.jinja").render(values), "ascii")


def _networks(model: Model) -> tuple[str, dict[str, int]]:
    """As one static function, and for each array of its weights, the sum of their bits."""
    graph = onnx_graph(model, one_row=True)
    del graph.metadata_props[:]
    with TemporaryDirectory() as scratch:
        (source := Path(scratch, "networks.onnx")).write_bytes(graph.SerializeToString())
        options = ["--large-weight-threshold", "0", "--large-temp-threshold", "0"]
        options += ["--model-name", "networks"]
        command = [sys.executable, "-m", "emx_onnx_cgen", "compile", source.name, *options]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SaferlError(
                f"emx-onnx-cgen failed on this model: {(done.stdout + done.stderr)[-500:]}"
            )
        code = source.with_suffix(".c").read_text("utf-8")
    # Nothing may clash with the user's own names, or with a second export.
    code = re.sub(r"^extern const .*\n", "", code, flags=re.MULTILINE)
    code = re.sub(r"^_Bool networks_load\(.*?^}\n", "", code, flags=re.MULTILINE | re.DOTALL)
    code = re.sub(r"^(?=const |void networks\()", "static ", code, flags=re.MULTILINE)
    arrays = re.findall(
        r"^static const (?:EMX_UNUSED )?float (\w+)[^=]*= \{(.*?)\};", code, re.M | re.S
    )
    return code, {name: _bit_sum(text) for name, text in arrays}


def _bit_sum(literals: str) -> int:
    words = re.findall(r"[^\s,{}]+", literals)
    values = [
        float.fromhex(word[:-1]) if "x" in word else float(word.rstrip("f")) for word in words
    ]
    return int(np.array(values, np.float32).view(np.uint32).sum(dtype=np.uint32))


@torch.no_grad()
def _cases(model: Model) -> list[dict[str, Any]]:
    """One made-up episode near the data, with Python's answers."""
    agent, rng = agent_of(model), np.random.default_rng(0)
    task, layout, cases = agent.task, agent.layout, list[dict[str, Any]]()
    centre, deviation = _usual_readings(model)
    inputs = first_inputs(layout, task.actions, centre[None])
    while len(cases) < _CASES:
        obs = (centre + deviation * rng.normal(size=layout.obs_size) * bool(cases)).astype(
            np.float32
        )
        wish = rng.uniform(task.actions.low, task.actions.high, layout.action_size).astype(
            np.float32
        )
        inputs[0, layout.obs] = obs
        parts = [obs, wish] if isinstance(model, Shield) else [obs]
        parts += [inputs[0, layout.actions], inputs[0, layout.readings]]
        action, risk, intervened = model.forward(*(agent.tensor(part)[None] for part in parts))
        if cases and agent.shield and abs(risk.item() - agent.shield.threshold) < _CLEAR:
            continue
        status = -1 if risk.item() == 1 else int(intervened.item())
        cases.append({"obs": obs, "wish": wish, "action": action[0].tolist(), "status": status})
        inputs = np.hstack(layout.after(inputs, action.numpy(), obs[None]))
    return cases


def _usual_readings(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Their mean and deviation, where a network's normalisation tells them."""
    agent = agent_of(model)
    part, size = agent.pilot or agent.safety, agent.layout.obs_size
    assert part is not None
    centre, deviation, at = np.zeros(size, np.float32), np.full(size, 0.1), 0
    for feature in part.spec.encoder.features if (moments := part.encoder.moments) else ():
        assert moments is not None
        if feature.kind == "linear" and feature.stop <= size:
            ours, theirs = slice(feature.start, feature.stop), slice(at, at + feature.size)
            centre[ours] = moments.mean[theirs].numpy() / feature.gain
            deviation[ours] = moments.variance[theirs].sqrt().numpy() / feature.gain
        at += feature.size
    return centre, deviation


def _floats(values: Any) -> str:
    return "{" + ", ".join(f"{value:.8e}f" for value in values) + "}"


def _comment_text(value: object) -> str:
    """On one line and in ASCII, with nothing that ends or opens a comment, or is a trigraph."""
    escaped = json.dumps(str(value))[1:-1].replace('\\"', '"')
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)|(?<=\\)$", " .", escaped)
