"""Evaluation episodes as animated GIFs, framed in orange while the shield acts."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from saferl_core.agent.agent import Agent
from saferl_core.evaluation.trials import Bench, deployed
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.seeds import Purpose

SIZE = 320  # pixels a side
MAX_FRAMES = 250  # drawing without a GPU is slow, so steps between them are skipped
MAX_STEPS = 5000  # of an episode; more would skip too many to follow


def record_videos(bench: Bench, agent: Agent, folder: Path) -> None:
    stride = -(-min(bench.task.max_episode_steps, MAX_STEPS) // MAX_FRAMES)
    actor = bench.disturbed(deployed(agent))
    with bench.envs(1, render=True) as envs:
        collector = Collector(envs, bench.seed, Purpose.EVALUATION, MAX_STEPS)
        for episode in range(bench.settings.video_episodes):
            frames, total, shielded, ended = [], 0.0, False, False
            while not ended:
                row = collector.step(actor)
                total, shielded = total + row.reward.item(), shielded or row.intervened.item()
                ended, step = row.ended.item(), row.step.item() + 1
                if ended or step % stride == 0:
                    picture = envs.render(np.zeros(1, int), SIZE)[0]
                    event = "SHIELD" if shielded else ""
                    if row.violated.item():
                        event = "VIOLATION"
                    frames.append(_annotated(picture, f"step {step}   return {total:.1f}", event))
                    shielded = False
            frames[0].save(
                folder / f"episode_{episode}.gif",
                save_all=True,
                append_images=frames[1:],
                duration=60,
                loop=0,
            )


def _annotated(picture: np.ndarray, caption: str, event: str) -> Image.Image:
    image = Image.fromarray(picture)
    pen = ImageDraw.Draw(image)
    colour = {"SHIELD": "#e08214", "VIOLATION": "#d7191c"}.get(event, "#333333")
    pen.rectangle((0, 0, SIZE, 20), colour)
    pen.text((8, 4), f"{caption}   {event}", "white")
    if event:
        pen.rectangle((0, 0, SIZE - 1, SIZE - 1), outline=colour, width=6)
    return image.quantize(64, Image.Quantize.FASTOCTREE)
