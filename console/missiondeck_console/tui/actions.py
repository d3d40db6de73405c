"""The action registry. Key dispatch, the footer, the help and the palette derive from it.

An `Action` is declared once, at module level. A widget that can currently run it yields it, bound
to a callback, from `get_actions`. The displayed keys are therefore exactly the working keys.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple
lazy from pkgutil import walk_packages

from textual.dom import DOMNode

REGISTRY: dict[str, Action] = {}

_KEY_LABELS = {"up": "↑", "down": "↓", "left": "←", "right": "→", "escape": "esc"}
_PRIMARY_ACTION_IDS = ("inbox.resolve", "open", "list.clear-filter", "pane.unzoom")
_GLOBAL_ID_PREFIXES = ("list.", "pane.", "move.", "go.", "console.")


class Action:
    """A user command. Creating one adds it to `REGISTRY`.

    `keys` is a space-separated list of characters or key names such as `ctrl+p`. An action with
    `is_write` is unavailable in read-only mode. One with `is_alias` runs the action whose label it
    is bound with, and the footer shows both keys.
    """

    def __init__(
        self,
        id: str,
        label: str,
        keys: str = "",
        description: str = "",
        *,
        is_write: bool = False,
        in_footer: bool = True,
        is_alias: bool = False,
    ) -> None:
        self.id = id
        self.label = label
        self.keys = tuple(keys.split())
        self.description = description or label[:1].upper() + label[1:]
        self.is_write = is_write
        self.in_footer = in_footer
        self.is_alias = is_alias
        REGISTRY[id] = self

    def __call__(self, callback: Callable[[], object], label: str = "") -> BoundAction:
        """Bind this action to `callback`, which may return a coroutine that awaits a dialog."""
        return BoundAction(self, callback, label or self.label)


class BoundAction(NamedTuple):
    action: Action
    callback: Callable[[], object]
    label: str


def load_all_actions() -> dict[str, Action]:
    """Import every TUI module, which is slow, and return the complete registry."""
    for module in walk_packages([str(Path(__file__).parent)], f"{__package__}."):
        import_module(module.name)
    return REGISTRY


def get_display_rank(bound: BoundAction) -> int:
    """Return a sort key: primary actions, then view-specific ones, then global ones."""
    if bound.action.id in _PRIMARY_ACTION_IDS:
        return 0
    return 2 if bound.action.id.startswith(_GLOBAL_ID_PREFIXES) else 1


class Keymap:
    """Maps keys to actions. `overrides` maps action ids to the keys from the user's settings."""

    def __init__(self, overrides: Mapping[str, str], read_only: bool) -> None:
        self._overrides = {action_id: keys.split() for action_id, keys in overrides.items()}
        self._read_only = read_only

    def get_keys(self, action: Action) -> Sequence[str]:
        return self._overrides.get(action.id, action.keys)

    def is_usable_while_typing(self, action: Action) -> bool:
        """Return whether the first key of `action` is a named key rather than a character."""
        return any(len(key) > 1 for key in self.get_keys(action)[:1])

    def format_keys(self, action: Action, limit: int = 1) -> str:
        return " ".join(_KEY_LABELS.get(key, key) for key in self.get_keys(action)[:limit])

    def collect_actions(self, nodes: Iterable[DOMNode]) -> list[BoundAction]:
        """Return the actions of `nodes`. The first node that binds an action takes precedence."""
        actions_by_id: dict[str, BoundAction] = {}
        for node in nodes:
            for bound in getattr(node, "get_actions", tuple)():
                if not (bound.action.is_write and self._read_only):
                    actions_by_id.setdefault(bound.action.id, bound)
        return list(actions_by_id.values())

    def list_reachable_actions(self, actions: Sequence[BoundAction]) -> list[BoundAction]:
        """Return, in display order, the `actions` whose first key no other action shadows."""
        actions_by_key = self._index_by_key(actions)
        reachable = [
            bound
            for bound in actions
            if (keys := self.get_keys(bound.action)) and actions_by_key[keys[0]] is bound
        ]
        return sorted(reachable, key=get_display_rank)

    def find_action(
        self, actions: Sequence[BoundAction], key: str, character: str
    ) -> BoundAction | None:
        actions_by_key = self._index_by_key(actions)
        return actions_by_key.get(key) or actions_by_key.get(character)

    def _index_by_key(self, actions: Sequence[BoundAction]) -> dict[str, BoundAction]:
        """Index `actions` by key. A user override takes precedence over a default key."""
        actions_by_key: dict[str, BoundAction] = {}
        for bound in sorted(actions, key=lambda bound: bound.action.id not in self._overrides):
            for key in self.get_keys(bound.action):
                actions_by_key.setdefault(key, bound)
        return actions_by_key
