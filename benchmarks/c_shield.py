"""The example quadrotor's shield as C: its answers, its flights, its size and its time.

    python -m benchmarks.c_shield SHIELD.safetensors

It needs gcc, and Debian's gcc-arm-none-eabi and libnewlib-arm-none-eabi.
"""

import ctypes
import re
import subprocess
import sys
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime

from saferl_core.api import load_shield
from saferl_core.deployment.c_export import export_c
from saferl_core.deployment.onnx_export import export_onnx

ROWS = 10_000
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-O2"]
CORTEX = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
FIRMWARE = """#include "saferl.h"
volatile float port;
int main(void) {
    saferl_state state;
    float obs[SAFERL_OBSERVATIONS] = {port}, proposed[SAFERL_ACTIONS] = {port};
    float action[SAFERL_ACTIONS];
    saferl_reset(&state);
    return saferl_self_test() + saferl_step(&state, obs, proposed, action);
}
"""


def output(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def agreement_and_time(shield, folder):
    output("gcc", *STRICT, "-shared", "-fPIC", "saferl.c", "-lm", "-o", "saferl.so", cwd=folder)
    library, rng = ctypes.CDLL(folder / "saferl.so"), np.random.default_rng(0)
    obs = np.float32(rng.uniform([-1, 0.5, -0.3, -1, -1, -1], [1, 2, 0.3, 1, 1, 1], (ROWS, 6)))
    proposals, actions = np.float32(rng.uniform(1, 4, (ROWS, 2))), np.zeros((ROWS, 2), np.float32)
    state = ctypes.create_string_buffer(256)
    library.saferl_reset(state)
    calls = [
        [row.ctypes.data_as(ctypes.c_void_p) for row in rows]
        for rows in zip(obs, proposals, actions, strict=True)
    ]
    seconds = timeit.timeit(lambda: [library.saferl_step(state, *call) for call in calls], number=1)
    history = np.float32([[2.5, 2.5], *actions[:-1]])[:, None]
    ours = shield.filter(obs, proposals, history)
    clear = np.abs(ours.risk - shield.agent.shield.threshold) > 1e-5
    worst = np.abs(ours.action - actions)[clear].max() / 3
    print(
        f"{clear.sum():,} rows, {ours.intervened.mean():.0%} overruled: "
        f"at most {worst:.1e} of the range apart"
    )
    export_onnx(shield, folder / "shield.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "shield.onnx", options)
    row = {"obs": obs[:1], "action": proposals[:1], "history": history[:1]}
    theirs = timeit.timeit(lambda: session.run(None, row), number=ROWS)
    print(f"a step: C {1e6 * seconds / ROWS:.0f} µs, onnxruntime {1e6 * theirs / ROWS:.0f} µs")


def on_a_cortex(folder):
    (folder / "main.c").write_text(FIRMWARE)
    build = [*STRICT, *CORTEX, "-fstack-usage", "--specs=nano.specs", "--specs=nosys.specs"]
    output("arm-none-eabi-gcc", *build, "main.c", "saferl.c", "-lm", "-o", "m4.elf", cwd=folder)
    sizes = output("arm-none-eabi-size", "m4.elf", cwd=folder).splitlines()[1]
    text, data, bss = map(int, sizes.split()[:3])
    frames = "".join(path.read_text() for path in folder.glob("*.su"))
    stack = sum(map(int, re.findall(r"\t(\d+)\t", frames)))  # as if each function called the next
    print(
        f"Cortex-M4F: {(text + data) / 1024:.0f} KB of flash, "
        f"{(data + bss + stack) / 1024:.1f} KB of RAM"
    )


def main():
    shield = load_shield(sys.argv[1], unfit=True)
    safety = shield.agent.safety
    weights = [
        p for name, p in safety.state_dict().items() if name.endswith(("weight", "linear_law"))
    ]
    print(f"multiplications a step: {sum(weight.numel() for weight in weights):,}")
    with TemporaryDirectory() as scratch:
        export_c(shield, folder := Path(scratch), {}, None)
        agreement_and_time(shield, folder)
        example = Path("docs/examples/closed_loop.c").resolve()
        output("gcc", *STRICT, "-I.", example, "saferl.c", "-lm", "-o", "loop", cwd=folder)
        print(output("./loop", cwd=folder), end="")
        on_a_cortex(folder)


if __name__ == "__main__":
    main()
