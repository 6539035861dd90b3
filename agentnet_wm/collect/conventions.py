"""How a model gives points: in pixels, or from 0 to 1000. Taken the wrong way, every click lands somewhere else."""

import re
from collections.abc import Callable

import numpy as np

from agentnet_wm.actions.parser import parse_action
from agentnet_wm.collect.chat import ModelFault
from agentnet_wm.collect.proposers import Agent
from agentnet_wm.core.errors import Error
from agentnet_wm.core.geometry import Box
from agentnet_wm.core.labels import COORDINATES
from agentnet_wm.screens.image_files import ScreenEncoder
from agentnet_wm.states.seen import Seen
from agentnet_wm.states.state import State

_BY_NAME = {r"qwen-?2[._]5-?vl": "pixels", r"qwen-?[23]-?vl|qwen-?3[._]5": "0-1000"}
_ASKED = "Click the centre of the red square, by its coordinate."


def coordinates_of(name: str, policy_with: Callable[[str], Agent], size: tuple[int, int]) -> str:
    """By the model's `name`, or else by where it clicks on a screen of this `size` that has one square."""
    if known := [units for pattern, units in _BY_NAME.items() if re.search(pattern, name, re.IGNORECASE)]:
        return known[0]
    (width, height), side = size, min(size) // 10
    square = Box(width * 7 // 10, height * 3 // 10, side, side)  # either reading of its place lies on the screen
    pixels = np.full((height, width, 3), 255, np.uint8)
    pixels[square.y : square.y + side, square.x : square.x + side] = 255, 0, 0
    state, found = State(_ASKED, None, Seen(ScreenEncoder().png(pixels), None, size, ""), ()), []
    for units in COORDINATES:
        try:
            action = policy_with(units).choose(state).action
        except ModelFault as fault:
            found.append(f"{fault} in {units}")
            continue
        if (point := parse_action(action).point) and square.contains(point):
            return units
        found.append(f"{action} in {units}")
    centre = square.x + side // 2, square.y + side // 2
    raise Error(
        f"It cannot be told how {name} gives points. It was asked to click a square at {centre}, which gave "
        f"{', and '.join(found)}. Pass --coordinates {' or '.join(COORDINATES)}."
    )
