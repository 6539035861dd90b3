"""The accessibility tree, in OSWorld's XML, with hidden elements left out.

The usual library waits for each answer in turn. This sends all the questions for one level of the tree at once.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import product
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import dbus
from dbus.lowlevel import ErrorMessage, MethodCallMessage

Address = tuple[str, str]
"""An application on the bus, and one of its objects."""
Question = tuple[Address, str, str, str, tuple[Any, ...]]

_ROOT = ("org.a11y.atspi.Registry", "/org/a11y/atspi/accessible/root")
_NAMESPACES = {"st": "state", "cp": "component", "val": "value"}
_STATES = {
    1: "active", 4: "checked", 7: "editable", 8: "enabled", 9: "expandable", 10: "expanded", 11: "focusable",
    12: "focused", 16: "modal", 20: "pressed", 23: "selected", 25: "showing", 30: "visible",
}  # fmt: skip
_SHOWING, _MAKES_CHILDREN_ON_DEMAND = 1 << 25, 1 << 31
_MOST_CHILDREN, _MOST_ELEMENTS, _MOST_DEPTH, _MOST_TEXT = 500, 5000, 60, 10_000
_ROWS, _COLUMNS = 20, 8  # of a spreadsheet, which has billions of cells
_AT_ONCE = 100  # the bus limits the replies that are waited for
_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffc\ufffe\uffff]")  # U+FFFC stands for a child

_KINDS: dict[Address, tuple[str, set[str]]] = {}
"""Each element's role and interfaces, which last."""
_LINES: dict[str, Any] = {}
"""A connection straight to each application, which spares the bus passing every message on."""


class _Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def spans(self, other: "_Box") -> bool:
        return self.y <= other.y and other.y + other.height <= self.y + self.height


def read_tree(seconds: float, noise: Sequence[re.Pattern[str]], is_bare: bool) -> str:
    """`is_bare` tells a desktop with no window from one whose applications say nothing."""
    declared = {
        f"xmlns:{key}": f"https://accessibility.ubuntu.example.org/ns/{name}" for key, name in _NAMESPACES.items()
    }
    root, reader = Element("desktop-frame", declared), _Reader(seconds)
    [applications] = reader.ask([_question(_ROOT, "Accessible.GetChildren")])
    level = [(root, address) for address in applications or ()]
    new = [address for _, address in level if address[0] not in _LINES]
    for (name, _), place in zip(
        new, reader.ask(_question(each, "Application.GetApplicationBusAddress") for each in new), strict=True
    ):
        with suppress(dbus.DBusException):
            _LINES[name] = dbus.connection.Connection(place) if place else None
    for depth in range(_MOST_DEPTH):
        if level := level[: _MOST_ELEMENTS - reader.count]:
            level = reader.read(level, are_applications=depth == 0)
    if is_bare or any(len(application) for application in root):
        root.set("st:showing", "true")  # so that this tree can be compared with another
    for element, pattern in product(root.iter(), noise):
        element.text = element.text and pattern.sub("", element.text)
        element.attrib |= {"name": pattern.sub("", name)} if (name := element.get("name")) else {}
    root[:] = sorted(root, key=lambda application: application.get("name", ""))
    return tostring(root, encoding="unicode")


class _Reader:
    def __init__(self, seconds: float) -> None:
        self._seconds, self.count = seconds, 0
        self._passing: list[Address] = []
        self._placed: dict[Element, tuple[_Box, int]] = {}

    def read(self, level: list[tuple[Element, Address]], are_applications: bool) -> list[tuple[Element, Address]]:
        """Adds each that shows to its parent, and returns the next level."""
        states = [
            low | high << 32 for low, high in (each or (0, 0) for each in self._each(level, "Accessible.GetState"))
        ]
        shown = [(pair, bits) for pair, bits in zip(level, states, strict=True) if bits & _SHOWING or are_applications]
        level, self.count = [pair for pair, _ in shown], self.count + len(shown)
        self._learn([address for _, address in level if address not in _KINDS])
        names = self.ask(_property(address, "Accessible", "Name") for _, address in level)
        boxes = self._each(level, "Component.GetExtents", "u", 0)
        more: list[tuple[Element, str, Question]] = []
        for ((parent, address), bits), name, box in zip(shown, names, boxes, strict=True):
            tag, has = _KINDS[address]
            if "EditableText" in has:  # it can turn into a password field, so it is asked each time
                self._passing.append(address)
            element = SubElement(parent, tag, name=_text(name))
            element.attrib |= {f"st:{state}": "true" for bit, state in _STATES.items() if bits >> bit & 1}
            if box:
                self._place(element, parent, _Box(*map(int, box)))
            if "Text" in has and tag != "password-text":
                more.append((element, "text", _question(address, "Text.GetText", "ii", 0, -1)))
            if "Value" in has and tag != "table-cell":
                more.append((element, "value", _property(address, "Value", "CurrentValue")))
            if "Table" in has or bits & _MAKES_CHILDREN_ON_DEMAND:
                more += ((element, "child", each) for each in self._some_children(address, "Table" in has, box))
            else:
                more.append((element, "children", _question(address, "Accessible.GetChildren")))
        while self._passing:
            _KINDS.pop(self._passing.pop(), None)
        following: list[tuple[Element, Address]] = []
        for (element, what, _), answer in zip(more, self.ask(question for *_, question in more), strict=True):
            if answer is not None and what == "text":
                element.text = _text(answer)
            elif answer is not None and what == "value":
                element.set("val:value", str(float(answer)))
            elif answer is not None:
                following += ((element, child) for child in (answer if what == "children" else [answer]))
        return following

    def _learn(self, addresses: list[Address]) -> None:
        roles = self.ask(_question(address, "Accessible.GetRoleName") for address in addresses)
        interfaces = self.ask(_question(address, "Accessible.GetInterfaces") for address in addresses)
        for address, role, has in zip(addresses, roles, interfaces, strict=True):
            tag = re.sub(r"[^a-z]+", "-", str(role or "").lower()).strip("-") or "unknown"
            _KINDS[address] = tag, {str(name).rpartition(".")[2] for name in has or ()}

    def _place(self, element: Element, parent: Element, box: _Box) -> None:
        """LibreOffice can leave its menu bar's height out of all that it draws itself, until the window is resized."""
        around, shift = self._placed.get(parent, (box, 0))
        if element.tag == "root-pane" and box[2:] == around[2:]:
            shift = around.y - box.y
        elif around.spans(box) and not around.spans(box._replace(y=box.y + shift)):
            shift = 0  # one of GTK's own widgets, inside that
        self._placed[element] = box._replace(y=box.y + shift), shift
        element.set("cp:screencoord", f"({box.x}, {box.y + shift})")
        element.set("cp:size", f"({box.width}, {box.height})")

    def _some_children(self, address: Address, is_table: bool, box: Any) -> list[Question]:
        count = self.ask([_property(address, "Accessible", "ChildCount")])[0] or 0
        if 0 <= count <= _MOST_CHILDREN or not (is_table and box):
            return [_question(address, "Accessible.GetChildAtIndex", "i", n) for n in range(min(count, _MOST_CHILDREN))]
        [corner] = self.ask([_question(address, "Component.GetAccessibleAtPoint", "iiu", box[0] + 2, box[1] + 2, 0)])
        [place] = self.ask([_question(corner, "Accessible.GetIndexInParent")]) if corner else [None]
        top, left = self.ask(
            _question(address, f"Table.Get{axis}AtIndex", "i", place or 0) for axis in ("Row", "Column")
        )
        top, left = max(top or 0, 0), max(left or 0, 0)
        cells = ((row, column) for row in range(top, top + _ROWS) for column in range(left, left + _COLUMNS))
        return [_question(address, "Table.GetAccessibleAt", "ii", *cell) for cell in cells]

    def _each(self, level: Sequence[tuple[Element, Address]], method: str, *arguments: Any) -> list[Any]:
        return self.ask(_question(address, method, *arguments) for _, address in level)

    def ask(self, questions: Iterable[Question]) -> list[Any]:
        """None for an element that has gone, or that lacks what is asked for."""
        waiting, answers = list(questions), list[Any]()
        for start in range(0, len(waiting), _AT_ONCE):
            for boxed, call in [self._send(question) for question in waiting[start : start + _AT_ONCE]]:
                call.block()
                if not isinstance(reply := boxed[0], ErrorMessage):
                    answers.append(reply.get_args_list()[0])
                elif reply.get_error_name().endswith(".NoReply") and "disconnected" not in reply.get_args_list()[0]:
                    raise TimeoutError(f"an application did not answer within {self._seconds:g} s")
                else:
                    answers.append(None)
        return answers

    def _send(self, question: Question) -> tuple[list[Any], Any]:
        address, interface, method, signature, arguments = question
        message, boxed = MethodCallMessage(*address, interface, method), list[Any]()
        message.append(*arguments, signature=signature)
        line = direct if (direct := _LINES.get(address[0])) and direct.get_is_connected() else _bus()
        return boxed, line.send_message_with_reply(message, boxed.append, self._seconds, require_main_loop=False)


@cache
def _bus() -> Any:
    address = dbus.SessionBus().call_blocking("org.a11y.Bus", "/org/a11y/bus", "org.a11y.Bus", "GetAddress", "", ())
    return dbus.bus.BusConnection(address)


def _question(address: Address, method: str, signature: str = "", *arguments: Any) -> Question:
    interface, _, name = f"org.a11y.atspi.{method}".rpartition(".")
    return address, interface, name, signature, arguments


def _property(address: Address, interface: str, name: str) -> Question:
    return address, "org.freedesktop.DBus.Properties", "Get", "ss", (f"org.a11y.atspi.{interface}", name)


def _text(value: object) -> str:
    return _NOT_TEXT.sub("", str(value or "")[:_MOST_TEXT])
