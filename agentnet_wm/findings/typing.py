"""What a walk has typed, taken as one text, since a value may be typed a letter at a step."""

from collections.abc import Iterator

from agentnet_wm.actions.gestures import Action, Gesture, Hold, Keys, Type, Wait
from agentnet_wm.findings.secrets import matches_in

_NAMED = {"tab": "\t", "space": " ", "enter": "\n", "backspace": "\b"}


class Typing:
    def __init__(self) -> None:
        self.text, self._rows = "", list[str]()

    def add(self, row: str, action: Action) -> bool:
        """Tells whether it typed. Anything else but a wait may have moved the caret, and so starts a new line."""
        pieces = [typed_by(gesture, action) for gesture in action.gestures if not isinstance(gesture, Wait)]
        for first, *others in ((piece or "\n").split("\b") for piece in pieces):
            is_whole = any(first.startswith(match.value) for match in matches_in(first))  # so it goes on from nothing
            self.text += "\n" * is_whole + first
            for piece in others:
                self.text = self.text[:-1] + piece
                del self._rows[len(self.text) - len(piece) :]
        self._rows += [row] * (len(self.text) - len(self._rows))
        return any(pieces)

    def pieces(self, start: int, stop: int) -> Iterator[tuple[str, str]]:
        """The rows that typed that stretch, each with its part."""
        for row in dict.fromkeys(self._rows[start:stop]):
            yield row, "".join(self.text[at] for at in range(start, stop) if self._rows[at] == row)


def typed_by(gesture: Gesture, action: Action) -> str:
    if isinstance(gesture, Keys) and not any(isinstance(each, Hold) for each in action.gestures):
        names = [name or "" for name in gesture.names]
        if gesture.together:
            return names[1].upper() if len(names) == 2 and names[0] == "shift" and len(names[1]) == 1 else ""
        return "".join(name if len(name) == 1 else _NAMED.get(name, "") for name in names)
    return gesture.text or "" if isinstance(gesture, Type) else ""
