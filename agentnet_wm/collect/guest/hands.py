"""Input events for the X server. This file is also sent by itself to OSWorld's guest, so it imports only Xlib."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from Xlib import XK, X, Xatom, display, error
from Xlib.ext import xtest

_DOUBLE_CLICK, _NEAR = 0.55, 16  # two clicks within this time and distance would be taken for one double click
_KEYPAD = range(0xFF80, 0xFFBE)  # whether Shift gives its digits depends on the layout


class Hands:
    def __init__(self, rest: Callable[[bool], None]) -> None:
        """`rest` waits until an event has been dealt with. It is told whether that was only a stroke in a series."""
        for group in ("xf86", "xkb", "korean"):
            XK.load_keysym_group(group)
        self._rest, self._display = rest, display.Display()
        self._root, self._last_click = self._display.screen().root, (-_DOUBLE_CLICK, 0, 0)
        first, last = self._display.display.info.min_keycode, self._display.display.info.max_keycode
        self._codes: dict[int, tuple[int, bool]] = {}
        self._spare: list[int] = []
        for code, symbols in enumerate(self._display.get_keyboard_mapping(first, last - first + 1), first):
            self._spare += [] if any(symbols) else [code]
            for shifted, symbol in enumerate(symbols[: 1 if symbols[0] in _KEYPAD else 2]):
                self._codes.setdefault(symbol, (code, bool(shifted)))
        self._spare_keys = self._display.intern_atom("_COLLECT_SPARE_KEYS")
        if noted := self._root.get_full_property(self._spare_keys, X.AnyPropertyType):  # by an earlier process
            self._spare = list(noted.value)

    def windows(self) -> set[int]:
        listed = self._root.get_full_property(self._display.intern_atom("_NET_CLIENT_LIST"), X.AnyPropertyType)
        return set(listed.value) if listed else set()

    def shown(self) -> list[int]:
        """The windows that are on the screen, from back to front. A menu is one."""
        found = []
        for window in self._root.query_tree().children:
            with suppress(error.XError):  # it has just gone
                if window.get_attributes().map_state == X.IsViewable and window.get_geometry().width > 1:
                    found.append(window.id)
        return found

    def send(self, events: list[list[Any]]) -> None:
        for name, *arguments in events:
            getattr(self, f"_{name}")(*arguments)
            self._display.sync()
            self._rest(len(arguments[0]) == 1 if name == "tap" else name == "clicks" and arguments[0] > 3)

    def _move(self, x: int, y: int, x_is_set: bool, y_is_set: bool) -> None:
        """An axis that is not set is an offset."""
        now = self._root.query_pointer()
        x, y = x + (0 if x_is_set else now.root_x), y + (0 if y_is_set else now.root_y)
        width, height = self._display.screen().width_in_pixels, self._display.screen().height_in_pixels
        xtest.fake_input(self._display, X.MotionNotify, x=min(max(x, 0), width - 1), y=min(max(y, 0), height - 1))

    def _button(self, button: int, down: bool) -> None:
        if down and button <= 3:
            (then, x, y), now = self._last_click, self._root.query_pointer()
            if max(abs(now.root_x - x), abs(now.root_y - y)) < _NEAR:
                time.sleep(max(0, then + _DOUBLE_CLICK - time.monotonic()))
            self._last_click = time.monotonic(), now.root_x, now.root_y
        xtest.fake_input(self._display, X.ButtonPress if down else X.ButtonRelease, button)

    def _clicks(self, button: int, count: int) -> None:
        """With no wait between them."""
        for number in range(count):
            if number:
                xtest.fake_input(self._display, X.ButtonPress, button)
            else:
                self._button(button, True)
            self._button(button, False)

    def _key(self, key: str, down: bool) -> None:
        """`key` is one character, or the name of a keysym."""
        code, shifted = self._code(key)
        codes = [self._code("Shift_L")[0]] * shifted + [code]
        for each in codes if down else reversed(codes):
            xtest.fake_input(self._display, X.KeyPress if down else X.KeyRelease, each)

    def _tap(self, key: str) -> None:
        self._key(key, True)
        self._key(key, False)

    def _wait(self, seconds: float) -> None:
        time.sleep(seconds)

    def _code(self, key: str) -> tuple[int, bool]:
        symbol = XK.string_to_keysym(key) if key[1:] else ord(key) if ord(key) < 256 else 0x1000000 + ord(key)
        if symbol not in self._codes:  # the keyboard lacks it, so an unused key is lent
            self._spare.append(code := self._spare.pop(0))
            self._codes = {known: place for known, place in self._codes.items() if place[0] != code}
            self._codes[symbol] = code, False
            self._display.change_keyboard_mapping(code, [(symbol, symbol)])
            self._root.change_property(self._spare_keys, Xatom.CARDINAL, 32, self._spare)
            self._display.sync()
            self._rest(False)
        return self._codes[symbol]
