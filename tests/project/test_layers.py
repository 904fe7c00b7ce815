"""Imports point down the layers, and importing the package stays light."""

import ast

import pytest

import autograd_gpu as torch
from support.machine import ROOT, run_script

PACKAGE = ROOT / "autograd_gpu"
# Lowest first. A module may import from its own entry and from earlier rows. The rest is on top.
LAYERS = [
    {"_version", "_codegen"},
    {"_backends"},
    {"_core"},
    {"autograd"},
    {"_ops"},
    {"_library", "_interop", "profiler", "distributed"},
    {"_methods", "nn"},
    {"optim", "serialization"},
    {"_compiler"},
    {"utils", "amp"},
]


def height(name):
    return next((row for row, names in enumerate(LAYERS) if name in names), len(LAYERS))


def imports_of(path):
    """The modules that a file imports when it runs, by their full names."""
    package = path.relative_to(ROOT).parts[:-1]
    pending = [ast.parse(path.read_text())]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
            pending += node.orelse
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            prefix = ".".join([*base, *filter(None, [node.module])])
            yield from (f"{prefix}.{alias.name}" for alias in node.names)
        else:
            pending += ast.iter_child_nodes(node)


def test_imports_point_down():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if path == PACKAGE / "autograd/profiler.py":  # a public namespace, which loads on first use
            own = "autograd.profiler"
        for name in imports_of(path):
            top, _, rest = name.partition(".")
            other = rest.partition(".")[0]
            upward = (
                top == "autograd_gpu"
                and other != own
                and height(own) < len(LAYERS)
                and height(other) >= height(own)
            )
            if upward or top in ("torch", "cudasim"):
                wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not wrong


def test_training_on_the_cpu_loads_nothing_heavy(tmp_path):
    script = """
        import sys
        import autograd_gpu as torch
        model = torch.nn.Linear(2, 2)
        model(torch.randn(3, 2)).sum().backward()
        torch.optim.AdamW(model.parameters()).step()
        print(*sorted({"cupy", "nvmath", "scipy", "safetensors", "torch"} & sys.modules.keys()))
    """
    assert run_script(tmp_path, script).strip() == ""


def test_no_two_families_define_the_same_method():
    """Except ``_interop``, which wraps a few on purpose."""
    families = set(torch._methods.TensorMethods.__mro__[:-1]) - {torch._methods.interop.Methods}
    names = [
        name
        for family in families
        for name in vars(family)
        if name in vars(torch.Tensor) and not name.startswith("__")
    ]
    assert len(names) == len(set(names))


@pytest.mark.parametrize("name", torch._NAMESPACES)
def test_each_namespace_lists_what_it_has(name):
    namespace = getattr(torch, name)
    assert name in dir(torch)
    if name != "ops":  # any attribute of it is a namespace
        assert all(hasattr(namespace, each) for each in namespace.__all__)
