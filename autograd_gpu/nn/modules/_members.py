"""How a module holds its parameters, buffers and children, and how to walk through them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from ..._core.tensor import Tensor
from ..parameter import Buffer, Parameter

if TYPE_CHECKING:
    from .module import Module

_TABLES = ("_parameters", "_buffers", "_modules")


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Members:
    """The part of ``Module`` that registers and lists members."""

    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]

    def __init__(self) -> None:
        vars(self).update(
            _parameters={}, _buffers={}, _modules={}, _non_persistent_buffers_set=set()
        )

    def _get_name(self) -> str:
        return type(self).__name__

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        if "_parameters" in own:
            if name in (table := own["_parameters"]):  # unrolled: each layer's forward comes here
                return table[name]
            if name in (table := own["_modules"]) or name in (table := own["_buffers"]):
                return table[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__
        if isinstance(value, Parameter):
            self._vacate_name(name, "_parameters")
            self.register_parameter(name, value)
        elif name in own.get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Members):
            self._vacate_name(name, "_modules")
            self._modules[name] = cast("Module", value)
        elif name in own.get("_modules", ()):
            self.add_module(name, value)
        elif isinstance(value, Buffer):
            self._vacate_name(name, "_buffers")
            self.register_buffer(name, value, value.persistent)
        elif name in own.get("_buffers", ()):
            self.register_buffer(name, value, name not in self._non_persistent_buffers_set)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if any(name in vars(self).get(table, ()) for table in _TABLES):
            self._vacate_name(name)
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[0].isdigit())

    def _check_initialised(self, name: str) -> None:
        if "_parameters" not in vars(self):
            raise AttributeError(f"cannot assign {name!r} before Module.__init__() call")

    def _vacate_name(self, name: str, keep: str | None = None) -> None:
        """Free ``name`` everywhere but in the table ``keep``, where it holds its position."""
        self._check_initialised(name)
        vars(self).pop(name, None)
        self._non_persistent_buffers_set.discard(name)
        for table in _TABLES:
            if table != keep:
                vars(self)[table].pop(name, None)

    def _register_member(self, kind: str, name: str, value: object, expected: type) -> None:
        self._check_initialised(name)
        table = vars(self)[f"_{kind}s"]
        if not isinstance(name, str):
            raise TypeError(f"{kind} name should be a string. Got {type(name).__name__}")
        if not name:
            raise KeyError(f'{kind} name can\'t be empty string ""')
        if "." in name:
            raise KeyError(f'{kind} name can\'t contain ".", got: {name}')
        if name not in table and hasattr(self, name):
            raise KeyError(f"attribute {name!r} already exists")
        if value is not None and not isinstance(value, expected):
            wanted = "Module" if expected is Members else expected.__name__
            raise TypeError(
                f"cannot assign {type(value).__name__!r} as {kind} {name!r} ({wanted} or None"
                " expected)"
            )
        table[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. Assigning a ``Parameter`` to an attribute does the same."""
        if isinstance(param, Parameter) and param.grad_fn is not None:
            raise ValueError(f"Cannot assign non-leaf Tensor to parameter {name!r}")
        self._register_member("parameter", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module and, if ``persistent``, is in its state dict."""
        self._register_member("buffer", name, tensor, Tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child. Assigning a module to an attribute does the same."""
        self._register_member("module", name, module, Members)

    register_module = add_module

    def get_submodule(self, target: str) -> Module:
        """The descendant with a dotted name such as ``"encoder.layers.0"``."""
        module = cast("Module", self)
        for name in target.split(".") if target else ():
            module = module._checked_member(name, Members, "an nn.Module")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Replace the descendant with a dotted name, or unless ``strict`` add it."""
        if not target:
            raise ValueError("Cannot set the submodule without a target name!")
        if not isinstance(module, Members):
            raise ValueError(f"`module` is not an nn.Module, found {type(module)}")
        parent, name = self._find_owner(target)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with a dotted name."""
        owner, name = self._find_owner(target)
        return cast(Parameter, owner._checked_member(name, Parameter, "an nn.Parameter"))

    def get_buffer(self, target: str) -> Tensor:
        """The buffer with a dotted name."""
        owner, name = self._find_owner(target)
        buffer = owner._checked_member(name, object, "a buffer")
        if name not in owner._buffers:
            raise AttributeError(f"`{name}` is not a buffer")
        return cast(Tensor, buffer)

    def _find_owner(self, target: str) -> tuple[Module, str]:
        path, _, name = target.rpartition(".")
        return self.get_submodule(path), name

    def _checked_member(self, name: str, expected: type, description: str) -> Any:
        if not hasattr(self, name):
            raise AttributeError(f"{self._get_name()} has no attribute `{name}`")
        member = getattr(self, name)
        if not isinstance(member, expected):
            raise AttributeError(f"`{name}` is not {description}")
        return member

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each direct child once, with its name."""
        seen = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        """Each direct child once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and its descendants with their dotted names, leaving out ``memo``."""
        module, memo = cast("Module", self), set() if memo is None else memo
        if module in memo:
            return
        if remove_duplicate:
            memo.add(module)
        yield prefix, module
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, joined(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and its descendants."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_tensors(
        self, table: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        for path, module in owners:
            for name, tensor in getattr(module, table).items():
                if tensor is not None and id(tensor) not in seen:
                    if remove_duplicate:
                        seen.add(id(tensor))
                    yield joined(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted names. A tied one appears under its first name."""
        return self._named_tensors("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted names."""
        return self._named_tensors("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))
