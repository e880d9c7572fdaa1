"""Writes and reads instance names, such as `DeviceGemm_mma_128x128x32_stages2_waves2x2`."""

import re
from collections.abc import Mapping
from typing import Any

# For each of a constructor's keywords, in order: the word that comes before its numbers, or the words that it may be.
NameFormat = Mapping[str, str | tuple[str, ...]]

_NUMBERS = r"\d+(?:x\d+)*"


def format_name(class_name: str, name_format: NameFormat, keywords: Mapping[str, Any]) -> str:
    """Joins the class's name and its tuning parameters. A parameter that is None is left out."""
    parts = (_prefix(form) + _text(keywords[key]) for key, form in name_format.items() if keywords[key] is not None)
    return "_".join([class_name, *parts])


def read(class_name: str, name_format: NameFormat, name: str) -> dict[str, Any] | None:
    """Returns the constructor's keywords, or None if the name does not have that class's form."""
    parts = (
        f"(?:_{_prefix(form)}(?P<{key}>{_NUMBERS if isinstance(form, str) else '|'.join(form)}))?"
        for key, form in name_format.items()
    )
    match = re.fullmatch(class_name + "".join(parts), name)
    return {key: _value(text) for key, text in match.groupdict().items() if text} if match else None


def _prefix(form: str | tuple[str, ...]) -> str:
    return form if isinstance(form, str) else ""


def _text(value: Any) -> str:
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _value(text: str) -> Any:
    return text if not text[0].isdigit() else tuple(map(int, text.split("x"))) if "x" in text else int(text)
