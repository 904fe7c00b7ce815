"""A module's state as a flat dictionary, and loading it back."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..._core.hooks import HookList, RemovableHandle
from ..._core.modes import no_grad
from ..._core.tensor import Tensor
from ..parameter import Parameter
from ._members import Members

_EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


def _listed(kind: str, keys: list[str]) -> list[str]:
    quoted = ", ".join(f'"{key}"' for key in keys)
    return [f"{kind} key(s) in state_dict: {quoted}. "] if keys else []


class StateDict(Members):
    """The part of ``Module`` that saves and restores its tensors."""

    def __init__(self) -> None:
        super().__init__()
        self._state_dict_pre_hooks = HookList()
        self._state_dict_hooks = HookList()
        self._load_state_dict_pre_hooks = HookList()
        self._load_state_dict_post_hooks = HookList()

    def register_state_dict_pre_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Call ``hook(module, prefix, keep_vars)`` before the state is collected."""
        return self._state_dict_pre_hooks.add(hook)

    def register_state_dict_post_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Let ``hook(module, state_dict, prefix, local_metadata)`` edit the collected state."""
        return self._state_dict_hooks.add(hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Let ``hook`` edit the state before it is loaded.

        It gets ``module, state_dict, prefix, local_metadata, strict, missing_keys,
        unexpected_keys, error_msgs``.
        """
        return self._load_state_dict_pre_hooks.add(hook)

    def register_load_state_dict_post_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Call ``hook(module, incompatible_keys)`` after loading. It may edit the two lists."""
        return self._load_state_dict_post_hooks.add(hook)

    def get_extra_state(self) -> Any:
        """Override this and ``set_extra_state`` to keep any other value in the state dict."""
        raise RuntimeError(f"{self._get_name()} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Restore what ``get_extra_state`` returned."""
        raise RuntimeError(f"{self._get_name()} does not define set_extra_state")

    def _overrides_method(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(StateDict, method)

    def _persistent_tensors(self) -> dict[str, Tensor]:
        return {
            name: tensor
            for name, tensor in (*self._parameters.items(), *self._buffers.items())
            if tensor is not None and name not in self._non_persistent_buffers_set
        }

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, tensor in self._persistent_tensors().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if self._overrides_method("get_extra_state"):
            destination[prefix + _EXTRA_STATE] = self.get_extra_state()

    def state_dict(
        self,
        *,
        destination: dict[str, Any] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted name. They share the module's memory.

        >>> list(nn.Sequential(nn.Linear(2, 2)).state_dict())
        ['0.weight', '0.bias']
        """
        destination = OrderedDict() if destination is None else destination
        for hook in self._state_dict_pre_hooks.snapshot():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(
                    destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars
                )
        for hook in self._state_dict_hooks.snapshot():
            if hook(self, destination, prefix, {}) is not None:
                raise RuntimeError("state_dict post-hook must return None")
        return destination

    def _load_tensor(self, name: str, own: Tensor, value: Tensor, assign: bool) -> None:
        if not assign:
            with no_grad():
                own.copy_(value)
        elif not isinstance(own, Parameter):
            setattr(self, name, value)
        elif isinstance(value, Parameter):
            setattr(self, name, value.requires_grad_(own.requires_grad))
        else:
            setattr(self, name, Parameter(value, own.requires_grad))

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own tensors. Subclasses override it to read older layouts."""
        report = missing_keys, unexpected_keys, error_msgs
        for hook in self._load_state_dict_pre_hooks.snapshot():
            hook(self, state_dict, prefix, local_metadata, strict, *report)
        tensors = self._persistent_tensors()
        expected = [*tensors, *[_EXTRA_STATE] * self._overrides_method("set_extra_state")]
        for name in expected:
            key = prefix + name
            value, own = state_dict.get(key), tensors.get(name)
            if key not in state_dict:
                missing_keys += [key] * strict
            elif own is None:
                self.set_extra_state(value)
            elif not isinstance(value, Tensor):
                error_msgs.append(
                    f'While copying the parameter named "{key}", expected a Tensor from checkpoint'
                    f" but received {type(value)}"
                )
            elif value.shape != own.shape:
                error_msgs.append(
                    f"size mismatch for {key}: copying a param with shape {value.shape} from"
                    f" checkpoint, the shape in current model is {own.shape}."
                )
            else:
                assign = local_metadata.get("assign_to_params_buffers", False)
                self._load_tensor(name, own, value, assign)
        for key in state_dict if strict else ():
            name, nested, _ = key.removeprefix(prefix).partition(".")
            known = self._modules.get(name) is not None if nested else name in expected
            if key.startswith(prefix) and not known:
                unexpected_keys.append(key)

    def _load_tree(
        self,
        state: dict[str, Any],
        prefix: str,
        assign: bool,
        keys: IncompatibleKeys,
        errors: list[str],
    ) -> None:
        metadata = {"assign_to_params_buffers": True} if assign else {}
        self._load_from_state_dict(state, prefix, metadata, True, *keys, errors)
        for name, child in self._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                part = {key: value for key, value in state.items() if key.startswith(path)}
                child._load_tree(part, path, assign, keys, errors)
        for hook in self._load_state_dict_post_hooks.snapshot():
            if hook(self, keys) is not None:
                raise AssertionError("a load_state_dict post-hook must return None")

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy ``state_dict`` into the module, or with ``assign`` adopt its tensors.

        Returns the ``missing_keys`` and ``unexpected_keys``, which are errors if ``strict``.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"Expected state_dict to be dict-like, got {type(state_dict)}.")
        keys = IncompatibleKeys([], [])
        errors: list[str] = []
        self._load_tree(dict(state_dict), "", assign, keys, errors)
        if strict:
            errors[:0] = _listed("Missing", keys[0]) + _listed("Unexpected", keys[1])
        if errors:
            heading = f"Error(s) in loading state_dict for {self._get_name()}:"
            raise RuntimeError("\n\t".join([heading, *errors]))
        return keys
