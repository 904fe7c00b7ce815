"""Write ``docs/reference/`` from the docstrings. ``make reference`` runs it."""

import enum
import functools
import importlib
import inspect
import re
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).with_name("reference")
# Each page, and the namespaces below ``autograd_gpu`` that it lists.
PAGES = {
    "functions": ["", "linalg", "random", "testing"],
    "autograd": [
        "autograd",
        "autograd.function",
        "autograd.functional",
        "autograd.forward_ad",
        "autograd.graph",
        "autograd.profiler",
        "func",
        "utils.checkpoint",
    ],
    "nn": ["nn", "nn.functional", "nn.init", "nn.utils", "nn.utils.rnn"],
    "training": ["compiler", "optim", "optim.lr_scheduler", "amp", "utils.data"],
    "distributed": ["distributed", "nn.parallel"],
    "cuda": [
        "cuda",
        "cuda.amp",
        "cuda.nvtx",
        "cuda.profiler",
        "backends.cuda",
        "backends.cudnn",
        "backends.mps",
        "kernels",
        "library",
        "profiler",
        "utils.benchmark",
        "utils.dlpack",
    ],
}


def public_members(namespace: str) -> dict[str, Any]:
    module = importlib.import_module(f"autograd_gpu.{namespace}".rstrip("."))
    names = getattr(module, "__all__", None) or [name for name in dir(module) if name[0] != "_"]
    members = {name: getattr(module, name) for name in sorted(names, key=lambda n: (n.lower(), n))}
    return {name: value for name, value in members.items() if not inspect.ismodule(value)}


def _signature(value: Any, is_method: bool = False) -> str:
    """Without annotations: editors show those, and they would double the length."""
    if isinstance(value, enum.EnumType):
        return ""
    try:
        parameters = list(inspect.signature(value).parameters.values())[is_method:]
    except (TypeError, ValueError):
        return ""

    def spell(each: inspect.Parameter) -> inspect.Parameter:
        default = each.default
        if (callable(default) and default is not each.empty) or " at 0x" in repr(default):
            default = Ellipsis
        return each.replace(annotation=each.empty, default=default)

    shown = [spell(each) for each in parameters if each.name[0] != "_"]
    return str(inspect.Signature(shown)).replace("Ellipsis", "...")


def _prose(value: Any) -> str:
    """A docstring as Markdown, with its examples fenced."""
    text = (inspect.getdoc(value) or "").replace("``", "`")
    return re.sub(
        r"^>>>.*?(?=\n\n|\Z)", r"```pycon\n\g<0>\n```", text, flags=re.MULTILINE | re.DOTALL
    )


def _methods(cls: type) -> list[str]:
    """Those that are documented, unless a public base class lists them already."""
    listed = [base for base in cls.__mro__[1:] if base in _public_classes()]
    lines = []
    for name, member in inspect.getmembers_static(cls):
        is_bound = not isinstance(member, staticmethod)
        member = getattr(member, "__func__", member)
        is_method = inspect.isfunction(member) or isinstance(member, property)
        if (
            is_method
            and member.__doc__
            and name[0] != "_"
            and not any(hasattr(base, name) for base in listed)
        ):
            summary = " ".join(_prose(member).partition("\n\n")[0].split())
            lines.append(f"- `{name}{_signature(member, is_bound)}`: {summary}")
    return lines


@functools.cache
def _public_classes() -> set[type]:
    everything = [public_members(name).values() for names in PAGES.values() for name in names]
    return {each for values in everything for each in values if inspect.isclass(each)}


def _entry(name: str, value: Any) -> str:
    parts = [f"### `{name}{_signature(value)}`", _prose(value)]
    if inspect.isclass(value):
        parts.append("\n".join(_methods(value)))
    return "\n\n".join(filter(None, parts))


def render(page: str) -> str:
    parts = [f"# Reference: {page}", "Made from the docstrings by `make reference`."]
    for namespace in PAGES[page]:
        members = public_members(namespace)
        documented = {
            name: value
            for name, value in members.items()
            if inspect.isroutine(value) or inspect.isclass(value)
        }
        parts.append(f"## `{f'autograd_gpu.{namespace}'.rstrip('.')}`")
        parts.append(_prose(importlib.import_module(f"autograd_gpu.{namespace}".rstrip("."))))
        if constants := sorted(members.keys() - documented.keys()):
            parts.append("Values: " + ", ".join(f"`{name}`" for name in constants) + ".")
        parts += [_entry(name, value) for name, value in documented.items()]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in PAGES:
        (FOLDER / f"{name}.md").write_text(render(name), encoding="utf-8")
