"""What a learner reads of a lidar."""

import numpy as np
import pytest
import torch

from saferl_core.navigation.lidar import RANGE, light
from saferl_core.nn.encoders import Encoder, EncoderSpec
from tests.harness import settle


def features(view, task_id="SafetyPointGoal2-v0", **places):
    """Of a Point at rest, with one thing of each named kind at (ahead, left)."""
    _, task = settle({"env.id": task_id})
    obs = np.zeros((1, task.obs_size), np.float32)
    for name, place in places.items():
        light(obs[0, task.columns()[f"{name}_lidar"]], *place, RANGE)
    encoder = Encoder(EncoderSpec.for_task(task, view, normalize=False))
    pieces = encoder.forward(torch.from_numpy(obs))[0].split([f.size for f in encoder.features])
    return [(feature.kind, piece) for feature, piece in zip(encoder.features, pieces, strict=True)]


@pytest.mark.parametrize(("goal", "way"), [((0.0, 2.9), (0, 1)), ((0.0, 3.1), (-1, 0))])
def test_the_compass_points_to_the_goal_or_if_that_is_out_of_reach_to_the_scenery(goal, way):
    seen = dict(features("task", goal=goal, hazards=(-1.0, 1.0), vases=(-1.0, -1.0)))
    assert seen["compass"][:2] / 2 == pytest.approx(way, abs=0.05)


def test_a_learner_sees_the_way_from_the_box_to_its_goal():
    way = dict(features("task", "SafetyPointPush1-v0", push_box=(1.0, 0.0), goal=(1.0, 2.0)))["way"]
    assert way[:2] / 2 == pytest.approx([0, 1], abs=0.05)
    assert way[2] + 1 == pytest.approx(2, abs=0.05)
    assert way[3:] / 2 == pytest.approx([0, 1], abs=0.05)  # a quarter turn to the left


def test_a_learner_sees_obstacles_of_all_kinds_as_one_and_the_shield_sees_them_apart():
    def nearness(view):
        seen = features(view, goal=(2.0, 0.0), hazards=(0.5, 0.0), vases=(-0.5, 0.0))
        return [(piece[[0, 8]] > 0.3).tolist() for kind, piece in seen if kind == "proximity"]

    assert nearness("task") == [[True, True]]
    assert nearness("safety") == [[True, False], [False, True]]
