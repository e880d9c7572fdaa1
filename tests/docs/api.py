"""Writes docs/api.md from the docstrings of the public names. Run it as `python -m tests.docs.api`."""

import inspect
import re
import textwrap

import ckcupy as ck
from ckcupy.formula.binding import Formula
from ckcupy.ops.base import DeviceOperation
from tests.support import ROOT

PAGE = ROOT / "docs/api.md"
WIDTH = 110
SHARED_METHODS = "instances", "is_supported_argument", "run", "source"
INTRODUCTION = """\
<!-- Generated from the docstrings by `python -m tests.docs.api`. -->

# API reference

This page gives the signature and the docstring of every public name, after `import ckcupy as ck`.
"""


def signature(name, value):
    """Returns the call with its defaults. The annotations are left out, since an array's is `Any`."""
    parameters = [x.replace(annotation=x.empty) for x in inspect.signature(value).parameters.values()]
    if isinstance(value, Formula):
        parameters = parameters[1:]
    text = f"{name}{inspect.Signature([x for x in parameters if x.name != 'self'])}"
    return f"```text\n{textwrap.fill(text, WIDTH, subsequent_indent='    ')}\n```"


def markdown(docstring):
    """Turns the `Args:` or `Attributes:` section of a docstring into a list."""
    text, *section = re.split(r"\n\n(?:Args|Attributes):\n", docstring)
    entries = re.findall(r"^ {4}(\w[\w, ]*): (.*(?:\n {8}.*)*)", "".join(section), re.MULTILINE)
    items = [f"- `{names.replace(', ', '`, `')}`: {' '.join(meaning.split())}" for names, meaning in entries]
    return "\n\n".join(filter(None, [text, "\n".join(items)]))


def entry(name, value):
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    form = f"A subclass of `{value.__base__.__name__}`." if is_error else signature(name, value)
    parts = [f"### {name}", form, markdown(inspect.getdoc(value))]
    if value in (ck.DeviceBatchedGemm, ck.DeviceGemmStreamK):
        parts.append("Its `make_argument` is `DeviceGemm`'s.")
    elif hasattr(value, "make_argument"):
        parts += [signature("make_argument", value.make_argument), markdown(inspect.getdoc(value.make_argument))]
    return "\n\n".join(parts)


def heading_of(value):
    if inspect.isclass(value) and issubclass(value, Exception):
        return "Exceptions"
    if inspect.isclass(value) and issubclass(value, DeviceOperation):
        return "Device operations"
    return "Array functions" if hasattr(value, "make_call") or value is ck.pack_int4 else "Tools"


def page():
    import ckcupy.dask

    sections = {heading: {} for heading in ("Array functions", "Tools", "Device operations", "Exceptions")}
    for name in ck.__all__:
        if not inspect.ismodule(value := getattr(ck, name)):
            sections[heading_of(value)][f"ck.{name}"] = value
    sections["Device operations"] |= {f"op.{name}": getattr(DeviceOperation, name) for name in SHARED_METHODS}
    for heading, prefix, module in (
        ("Image filters", "ck.ndimage", ck.ndimage),
        ("Built-in epilogues", "ck.epilogues", ck.epilogues),
        ("Activations", "ck.activations", ck.activations),
        ("Dask", "ckcupy.dask", ckcupy.dask),
    ):
        sections[heading] = {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    parts = [INTRODUCTION + "\n" + " · ".join(f"[{x}](#{x.lower().replace(' ', '-')})" for x in sections)]
    for heading, values in sections.items():
        parts += [f"## {heading}", *(entry(name, value) for name, value in values.items())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
