"""A plugin's settings, which note the keys that it reads. suiterun cannot check them in any other way."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

# The others take effect in suiterun itself.
_PLUGINS_OWN = ("provider", "device", "precision", "optimization", "session", "libraries")


class Watched(dict[str, Any]):
    """Going through all of its keys counts as reading them."""

    def __init__(self, content: dict[str, Any]) -> None:
        super().__init__(content)
        self.unread = set(content)

    def __getitem__(self, key: str) -> Any:
        self.unread.discard(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self.unread.discard(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.unread.discard(key)
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self.unread.discard(key)
        return super().pop(key, *default)

    def __iter__(self) -> Iterator[str]:
        self.unread.clear()
        return super().__iter__()

    def items(self) -> Any:
        self.unread.clear()
        return super().items()

    def __reduce__(self) -> Any:
        return dict, (list(self.items()),)


class PluginTarget(Watched):
    def __init__(self, target: dict[str, Any]) -> None:
        self.options = Watched(target["options"])
        super().__init__({**target, "options": self.options})

    def unread_keys(self) -> list[str]:
        own = [key for key in _PLUGINS_OWN if key in self.unread]
        return own + [f"options.{key}" for key in sorted(self.options.unread)]
