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

from saferl_core.agent.plausible import usual_readings
from saferl_core.agent.standing import agent_hash
from saferl_core.common.errors import SaferlError
from saferl_core.common.files import atomic
from saferl_core.datasets.past import first_inputs
from saferl_core.deployment.onnx_export import Model, agent_of, onnx_graph, require_extra
from saferl_core.deployment.shield import Shield

_CASES = 12  # of the self-test, in one episode
_CLEAR = 1e-3  # of risk: a case nearer to the threshold could go either way by rounding


def export_c(
    model: Model,
    folder: Path,
    notes: Mapping[str, str],
    period: float | None,
    prefix: str = "saferl",
) -> None:
    """`notes` go into the header's comment. Each file and public name begins with `prefix`."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", prefix):
        raise SaferlError("--prefix must be a name in C: a letter, and then letters, digits or _.")
    require_extra("onnxscript", "emx_onnx_cgen")
    agent, is_shield = agent_of(model), isinstance(model, Shield)
    mark = f"/* Written by saferl export: {'a shield alone' if is_shield else 'an agent'}."
    files = {f"saferl.{kind}.jinja": folder / f"{prefix}.{kind}" for kind in "hc"}
    for path in files.values():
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
        "plausible": agent.plausible[:, agent.layout.obs].tolist(),
        "known": agent.known_range.tolist(),
        "name": prefix,
        "NAME": prefix.upper(),
    }
    for template, path in files.items():
        with atomic(path) as partial:
            partial.write_text(pages.get_template(template).render(values), "ascii")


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
    code = re.sub(r"^ +node\w+\(.*\);$", _through_void, code, flags=re.MULTILINE)
    arrays = re.findall(
        r"^static const (?:EMX_UNUSED )?float (\w+)[^=]*= \{(.*?)\};", code, re.M | re.S
    )
    return code, {name: _bit_sum(text) for name, text in arrays}


def _through_void(call: re.Match[str]) -> str:
    """Before C23, an array of arrays cannot be passed for one of const elements."""
    return re.sub(r"\b(?=tmp\d+_|(executed_)?action\b)", "(void *)", call[0])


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
    centre, std = _usual_readings(model)
    inputs = first_inputs(layout, task.actions, centre[None])
    while len(cases) < _CASES:
        obs = (centre + std * rng.normal(size=layout.obs_size) * bool(cases)).astype(np.float32)
        proposed = rng.uniform(task.actions.low, task.actions.high, layout.action_size).astype(
            np.float32
        )
        inputs[0, layout.obs] = obs
        parts = [obs, proposed] if isinstance(model, Shield) else [obs]
        parts += [inputs[0, layout.actions], inputs[0, layout.readings]]
        action, risk, intervened = model.forward(*(agent.tensor(part)[None] for part in parts))
        if cases and agent.shield and abs(risk.item() - agent.shield.threshold) < _CLEAR:
            continue
        status = -1 if risk.item() == 1 else int(intervened.item())
        cases.append(
            {"obs": obs, "proposed": proposed, "action": action[0].tolist(), "status": status}
        )
        inputs = np.hstack(layout.after(inputs, action.numpy(), obs[None]))
    return cases


def _usual_readings(model: Model) -> tuple[np.ndarray, np.ndarray]:
    agent = agent_of(model)
    part = agent.task_policy or agent.safety
    assert part is not None
    mean, std = usual_readings(agent.task, part.encoder)
    somewhere = agent.plausible[:, agent.layout.obs].mean(0).numpy()
    centre = np.where(np.isnan(mean), somewhere, mean).astype(np.float32)
    return centre, np.nan_to_num(std, nan=0.1)


def _floats(values: Any) -> str:
    return "{" + ", ".join(f"{value:.8e}f" for value in values) + "}"


def _comment_text(value: object) -> str:
    """On one line and in ASCII, with nothing that ends or opens a comment, or is a trigraph."""
    escaped = json.dumps(str(value))[1:-1].replace('\\"', '"')
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)|(?<=\\)$", " .", escaped)
