"""Points that are not pixels of the saved screens, on the scale that `--points` names."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from agentnet_wm.actions.calls import Size
from agentnet_wm.actions.canonical import code_of
from agentnet_wm.actions.parser import parse_action
from agentnet_wm.actions.scales import PointScale
from agentnet_wm.formats.files import BadFile, read_bytes
from agentnet_wm.formats.walks import InputFile, Reading, Transition
from agentnet_wm.screens.decoding import BadScreen, screen_size

ORIGINAL = "original_code"
"""The key of a row's `extra` that has its action as it was given, where we scaled that."""


def size_of(screen: InputFile | None) -> Size | None:
    """None for a faulty file, which encoding reports."""
    with suppress(BadFile, BadScreen):
        return screen_size(read_bytes(screen.path)) if screen else None
    return None


def in_pixels(reading: Reading, points: PointScale) -> Reading:
    @lru_cache(maxsize=1)  # siblings share their screen
    def size(screen: InputFile | None) -> Size | None:
        return size_of(screen)

    def scaled(row: Transition) -> Transition:
        screen, given = size(row.before.screen), row.fields.executed
        if not screen or (code := code_of(parse_action(given, screen, True), lambda at: points.on(screen, at))) == "":
            return row
        if parse_action(code, screen) == parse_action(given, screen):
            return row
        return replace(
            row, fields=row.fields.model_copy(update={"executed": code}), extra={**row.extra, ORIGINAL: given}
        )

    return reading.with_walk(transitions=tuple(map(scaled, reading.walk.transitions))) if reading.walk else reading
