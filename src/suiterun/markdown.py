"""Text that stays text in GitHub's Markdown, whatever characters it holds."""

import re


def prose(text: str) -> str:
    """On one line, so that it also suits a heading or a table's cell."""
    one_line = _printable(" ".join(text.split()))
    return re.sub(r"[\\`*\[\]<>|~&#$@]|(?<![^\W_])_|_(?![^\W_])|^[-+=]", r"\\\g<0>", one_line)


def block(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence + language, *map(_printable, text.strip("\n").split("\n")), fence])


def _printable(line: str) -> str:
    return "".join(each if each.isprintable() or each == "\t" else ascii(each)[1:-1] for each in line)
