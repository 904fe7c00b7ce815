"""Which attributes and functions matter to a compiled function."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Iterator
from typing import Any

from .code import ANY_ATTRIBUTE, Names


class Vocabulary:
    """The names in the user's code. It grows as the walk meets more of that.

    Names mislead: ``x.log()`` leads to ``Trainer.log``, and from there to the trainer's counters.
    So a *narrow* vocabulary passes over each function until a recording has been seen to run it.
    """

    def __init__(self, is_narrow: bool = False) -> None:
        self.is_narrow = is_narrow
        self._attributes: set[str] = set()
        self._methods: set[str] = set()
        self._keys: set[str] = set()  # other strings by which it may look things up
        self.copied: set[type] = set()  # the classes of which all attributes count
        self._ran: set[types.CodeType] = set()
        self._passed_over: set[types.CodeType] = set()

    def __len__(self) -> int:
        return len(self._attributes) + len(self._methods) + len(self._keys)

    def add(self, names: Names) -> None:
        self._attributes |= names.attributes
        self._methods |= names.methods

    def add_attribute(self, name: str) -> None:
        self._attributes.add(name)

    def add_key(self, key: str) -> None:
        self._keys.add(key)

    def looks_up(self, key: str) -> bool:
        return key in self._attributes or key in self._keys

    def reads(self, name: str) -> bool:
        return name in self._attributes

    def mentions(self, name: str) -> bool:
        return name in self._attributes or name in self._methods

    def uses(self, name: str, value: Any) -> bool:
        """Calling ``optimizer.step()`` does not use the number ``trainer.step``."""
        if name in self._attributes or ANY_ATTRIBUTE in self._attributes:
            return True
        return name in self._methods and (callable(value) or hasattr(type(value), "__get__"))

    def admits(self, code: types.CodeType) -> bool:
        if self.is_narrow and code not in self._ran:
            self._passed_over.add(code)
            return False
        return True

    def _note(self, frame: types.FrameType, event: str, _: object) -> None:
        if event == "call":
            self._ran.add(frame.f_code)

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        """Note which functions run."""
        if not self.is_narrow:
            yield
        elif sys.getprofile() is not None:  # a profiler is in the way, so any of them may
            self._ran |= self._passed_over
            yield
        else:
            sys.setprofile(self._note)
            try:
                yield
            finally:
                sys.setprofile(None)

    @property
    def is_behind(self) -> bool:
        """Whether a function that a walk passed over has run since."""
        return not self._passed_over.isdisjoint(self._ran)

    def catch_up(self) -> None:
        self._passed_over -= self._ran
