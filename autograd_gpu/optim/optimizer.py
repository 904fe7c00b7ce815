"""The base class of optimizers: parameter groups, state and hooks."""

from __future__ import annotations

import collections
import copy
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from .._core.hooks import HookList, RemovableHandle
from .._core.origin import OPTIMIZER
from .._core.record import recorded_phase
from .._core.state import refuse_replay
from .._core.tensor import Tensor
from .._ops.optimizers.gradients import zero_grads
from .._ops.tensors.creation import tensor

__all__ = ["Optimizer", "ParamsT", "required"]

ParamsT: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
_Hook: TypeAlias = Callable[..., Any]


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


required: Any = _Required()  # the default of an option that each group must give


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked(self: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
        if type(self).step is not hooked:  # reached by super(): the override runs the hooks
            return step(self, *args, **kwargs)
        name = f"Optimizer.step#{type(self).__name__}.step"
        return recorded_phase(OPTIMIZER, name, (), run, (self, *args), kwargs)

    def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        optimizer: Optimizer = args[0]
        for hook in optimizer._hooks["before step"].snapshot():
            changed = hook(optimizer, args, kwargs)
            if changed is not None:
                if not (isinstance(changed, tuple) and len(changed) == 2):
                    raise RuntimeError(
                        "a step pre-hook must return None or a tuple of (new_args, new_kwargs), "
                        f"but got {changed}"
                    )
                args, kwargs = changed
        optimizer._has_stepped = True
        result = step(*args, **kwargs)
        for hook in optimizer._hooks["after step"].snapshot():
            hook(optimizer, args, kwargs)
        return result

    hooked._runs_hooks = hooked  # type: ignore[attr-defined]
    return hooked


def _adopted(value: Any, param: Tensor, key: object = None) -> Any:
    """A copy of saved state, on the device and in the dtype of the parameter that it serves."""
    if isinstance(value, Tensor):
        follows = key != "step" and param.is_floating_point() and value.is_floating_point()
        dtype = param.dtype if follows else value.dtype
        return value.detach().to(param.device, dtype, copy=True)
    if isinstance(value, dict):
        return {name: _adopted(item, param, name) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_adopted(item, param) for item in value)
    return copy.deepcopy(value)


def _copied_option(value: Any, copies: dict[int, Tensor]) -> Any:
    if not isinstance(value, Tensor):
        return copy.deepcopy(value)
    return copies.setdefault(id(value), tensor(value))


class Optimizer:
    """The base class of optimizers. A subclass defines ``step``.

    ``params`` holds tensors, pairs of a name and a tensor, or dicts that each describe a group:
    its ``"params"``, and the options in which it differs from ``defaults``.
    """

    _has_stepped = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if getattr(cls.step, "_runs_hooks", None) is not cls.step:
            cls.step = _with_hooks(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError(
                "params argument given to the optimizer should be an iterable of Tensors or "
                "dicts, but got a Tensor"
            )
        self.defaults = defaults
        self.state: dict[Tensor, Any] = collections.defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        groups: list[Any] = list(params)
        if not groups:
            raise ValueError("optimizer got an empty parameter list")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. ``closure`` computes the gradients and returns the loss."""
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients of all parameters, or fill them with zeros."""
        params = [param for group in self.param_groups for param in group["params"]]
        if not set_to_none:
            zero_grads(param._grad for param in params)
            return
        for param in params:
            param._grad = None

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Optimize more parameters, with options of their own."""
        if not isinstance(param_group, dict):
            raise TypeError(f"param_group must be a dict, but got {type(param_group).__name__}")
        params, names = _read_params(param_group["params"])
        if self.param_groups and params and bool(names) != ("param_names" in self.param_groups[0]):
            raise ValueError("all optimizer param groups should be with/without names")
        if len(set(params)) != len(params):
            warnings.warn(
                "optimizer contains a parameter group with duplicate parameters", stacklevel=3
            )
        if any(set(params) & set(group["params"]) for group in self.param_groups):
            raise ValueError("some parameters appear in more than one parameter group")
        param_group["params"] = params
        if names:
            param_group["param_names"] = names
        for name, default in self.defaults.items():
            if param_group.setdefault(name, default) is required:
                raise ValueError(
                    "parameter group didn't specify a value of required optimization parameter "
                    f"{name}"
                )
        self.param_groups.append(param_group)

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with each parameter replaced by its position."""
        refuse_replay("it reads an optimizer's state_dict")
        for hook in self._hooks["before state_dict"].snapshot():
            hook(self)
        positions: dict[Tensor, int] = {}
        groups = []
        for group in self.param_groups:
            options = {name: value for name, value in group.items() if name != "params"}
            listed = [positions.setdefault(param, len(positions)) for param in group["params"]]
            groups.append({**options, "params": listed})
        state = {
            positions[key] if isinstance(key, Tensor) else key: value
            for key, value in self.state.items()
        }
        return self._filtered("after state_dict", {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a ``state_dict``, whose tensors are copied to their parameters' devices."""
        state_dict = self._filtered("before load", dict(state_dict))
        saved_groups = state_dict["param_groups"]
        if len(saved_groups) != len(self.param_groups):
            raise ValueError(
                "loaded state dict has a different number of parameter groups: "
                f"{len(saved_groups)}, not {len(self.param_groups)}"
            )
        params: dict[int, Tensor] = {}
        groups = []
        copies: dict[int, Tensor] = {}  # groups that shared a tensor, such as lr, still do
        for saved, own in zip(saved_groups, self.param_groups, strict=True):
            if len(saved["params"]) != len(own["params"]):
                raise ValueError(
                    "loaded state dict contains a parameter group that doesn't match the size of"
                    f" optimizer's group: {len(saved['params'])} parameters, not"
                    f" {len(own['params'])}"
                )
            params.update(zip(saved["params"], own["params"], strict=True))
            group = {name: _copied_option(value, copies) for name, value in saved.items()}
            if "param_names" in own:
                group.setdefault("param_names", own["param_names"])
            groups.append({**self.defaults, **group, "params": own["params"]})
        state: dict[Any, Any] = collections.defaultdict(dict)
        for key, value in state_dict["state"].items():
            state[params.get(key, key)] = _adopted(value, params[key]) if key in params else value
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in self._hooks["after load"].snapshot():
            hook(self)

    @functools.cached_property
    def _hooks(self) -> dict[str, HookList]:
        events = itertools.product(("before", "after"), ("step", "state_dict", "load"))
        return {" ".join(event): HookList() for event in events}

    def _filtered(self, event: str, state_dict: dict[str, Any]) -> dict[str, Any]:
        for hook in self._hooks[event].snapshot():
            changed = hook(self, state_dict)
            state_dict = state_dict if changed is None else changed
        return state_dict

    def _register(self, event: str, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        handle = self._hooks[event].add(hook)
        self._hooks[event].move_to_end(handle.id, last=not prepend)
        return handle

    def register_step_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """Call ``hook(optimizer, args, kwargs)`` before each step. It may return new arguments."""
        return self._register("before step", hook)

    def register_step_post_hook(self, hook: _Hook) -> RemovableHandle:
        """Call ``hook(optimizer, args, kwargs)`` after each step."""
        return self._register("after step", hook)

    def register_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(optimizer)`` before ``state_dict``."""
        return self._register("before state_dict", hook, prepend)

    def register_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(optimizer, state_dict)`` on the result of ``state_dict``, to change it."""
        return self._register("after state_dict", hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: _Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Call ``hook(optimizer, state_dict)`` on what is about to be loaded, to change it."""
        return self._register("before load", hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: _Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Call ``hook(optimizer)`` after ``load_state_dict``."""
        return self._register("after load", hook, prepend)

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def __repr__(self) -> str:
        blocks = []
        for index, group in enumerate(self.param_groups):
            lines = [f"    {name}: {group[name]}\n" for name in sorted(group) if name != "params"]
            blocks.append(f"\nParameter Group {index}\n{''.join(lines)}")
        return f"{type(self).__name__} ({''.join(blocks)})"


def _read_params(given: Any) -> tuple[list[Tensor], list[str]]:
    """The tensors of a group, and their names if it has them."""
    if isinstance(given, set):
        raise TypeError(
            "optimizer parameters need to be organized in ordered collections, but the order of a "
            "set changes between runs. Use a list."
        )
    entries = [given] if isinstance(given, Tensor) else list(given)
    names = [entry[0] for entry in entries if isinstance(entry, tuple)]
    if names and len(names) != len(entries):
        raise ValueError("all optimizer params should be with/without names")
    params = [entry[1] for entry in entries] if names else entries
    for param in params:
        if not isinstance(param, Tensor):
            raise TypeError(
                "optimizer can only optimize Tensors, but one of the params is "
                f"{type(param).__name__}"
            )
        if not (param.is_leaf or param.retains_grad):
            raise ValueError("can't optimize a non-leaf Tensor")
    return params, names
