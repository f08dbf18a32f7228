"""Masks secrets in text: the password and query of any URL, and the values of a suite's variables.

The values are kept for the whole process, since the text that quotes one may come from anywhere. `masked` is applied
where a worker's words come in, before they are cut short, and again on every way out.
"""

import json
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, unquote

_HIDDEN = "***"
_SHORTEST_SECRET = 6  # Masking every "1" or "false" would garble the messages.
_SHORTEST_WORD = 8  # Of a secret that has several.
_PLACEHOLDER = r"\$\{\w+\}"
# A password may hold an unescaped @ or /. Digits between a colon and a slash are a port.
_USER_INFO = re.compile(r"(?<=://)(?:[^\s/:@]{0,999}:(?!\d+/)\S{0,999}|[^\s/]{1,999})(?=@)")
# HTTP libraries also quote a request's path with no host before it. In onnx://, a ? is a glob's.
_QUERY = re.compile(r"""((?<!onnx)://[^\s?]{0,999}\?|/[^\s?/]*\?(?=[\w.%~-]+=))([^\s'"<>]*[^\s'"<>:;,.)])""")


class _Secrets:
    def __init__(self) -> None:
        self.shown: dict[str, str] = {}  # Each spelling in lower case, to what stands in its place.
        self.public: set[str] = set()
        self.pattern: re.Pattern[str] | None = None
        self.lock = threading.Lock()

    def compile(self) -> None:
        private = [own for own in self.shown if not any(own in name for name in self.public)]
        choices = [*map(re.escape, sorted(private, key=len, reverse=True)), _PLACEHOLDER]
        self.pattern = re.compile("|".join(choices), re.IGNORECASE) if private else None


_known = _Secrets()


def secrets_in(texts: Iterable[str], variables: Mapping[str, str]) -> dict[str, str]:
    """The secrets of some expanded settings, each with what is shown in its place."""
    found: dict[str, str] = {}
    for text in texts:
        parts = [query for _, query in _QUERY.findall(text)]
        parts += [info.split(":", 1)[-1] for info in _USER_INFO.findall(text)]
        found |= dict.fromkeys(parts, _HIDDEN)
    found |= {value: f"${{{name}}}" for name, value in variables.items() if not _is_local_path(value)}
    return {value: shown for value, shown in found.items() if len(value) >= _SHORTEST_SECRET}


def _is_local_path(value: str) -> bool:
    return os.path.isabs(value) and os.path.exists(value)


def keep_secret(secrets: Mapping[str, str]) -> None:
    """Makes `masked` replace these secrets too, from now on."""
    with _known.lock:
        if new := [value for value in secrets if value.lower() not in _known.shown]:
            for value in new:
                _known.shown |= dict.fromkeys(_spellings(value), secrets[value])
            _known.compile()


def make_public(names: Iterable[str]) -> None:
    """Exempts any part of these names from masking. They stand in every job's id, and in the replay commands."""
    with _known.lock:
        _known.public.update(name.lower() for name in names)
        _known.compile()


def _spellings(value: str) -> Iterator[str]:
    """The forms in which a runtime or a library may quote a value."""
    escaped = repr(value)[1:-1], ascii(value)[1:-1], json.dumps(value)[1:-1]
    in_url = unquote(value), quote(value, safe="", errors="surrogateescape")
    words = [word for word in value.split() if len(word) >= _SHORTEST_WORD]
    forms = (value, " ".join(value.split()), *escaped, *in_url, *words)
    return (form.lower() for form in forms if len(form) >= _SHORTEST_SECRET)


def masked(text: str) -> str:
    if pattern := _known.pattern:
        text = pattern.sub(_in_place_of, text)
    return without_url_secrets(text)


def _in_place_of(found: re.Match[str]) -> str:
    return _known.shown.get(found[0].lower()) or (found[0] if re.fullmatch(_PLACEHOLDER, found[0]) else _HIDDEN)


def without_url_secrets(text: str) -> str:
    """Masks the password and query of any URL. A `${VAR}` stays, so that a setting which holds one still works."""
    if "@" in text:
        text = _USER_INFO.sub(_user_info, text)
    return _QUERY.sub(_query, text) if "?" in text else text


def _user_info(found: re.Match[str]) -> str:
    return found[0] if re.fullmatch(rf"([^:]*:)?{_PLACEHOLDER}", found[0]) else _HIDDEN


def _query(found: re.Match[str]) -> str:
    kept = (own if re.fullmatch(rf"([\w.-]+=)?{_PLACEHOLDER}", own) else _HIDDEN for own in found[2].split("&"))
    return found[1] + "&".join(dict.fromkeys(kept))


def may_hold_secrets(encoded: bytes) -> bool:
    """A quick test of JSON. Where it is false, `masked` changes none of the strings in it."""
    if b"://" in encoded or b"?" in encoded:
        return True
    lowered = encoded.decode().lower() if _known.pattern else ""
    return any(json.dumps(own, ensure_ascii=False)[1:-1] in lowered for own in tuple(_known.shown))
