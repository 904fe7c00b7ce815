"""Keeps what a function can reach, and walks through it again only when something has changed."""

from __future__ import annotations

import functools
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._ops.random import generator
from ...nn.modules import _calling
from ...optim.optimizer import Optimizer
from .code import COPYING
from .tensors import Residents
from .vocabulary import Vocabulary
from .world import World

_MOST_WORLDS = 64
_Ids = tuple[int, ...]  # of the objects among a call's arguments


class _Survey(NamedTuple):
    world: World
    residents: Residents
    references: list[weakref.ref[Any]]  # which drop it when an argument dies


def _is_lasting(value: Any) -> bool:
    """Whether it is surely no batch."""
    if isinstance(value, types.FunctionType):
        return value.__closure__ is None and value.__defaults__ is None
    return isinstance(value, _calling.Calling | Optimizer | type)


def _drop(owner: weakref.ref[Surveyor], ids: _Ids, _: object) -> None:
    if (surveyor := owner()) is not None:
        surveyor._surveys.pop(ids, None)


class Surveyor:
    def __init__(self, function: Callable[..., Any], name: str, is_narrow: bool = False) -> None:
        self.vocabulary = Vocabulary(is_narrow)
        self._roots = {
            "self" if isinstance(function, _calling.Calling) else name: function,
            "the default generators": generator._defaults.generators,
            "the global forward hooks": _calling._global_forward_hooks,
            "the global forward pre-hooks": _calling._global_forward_pre_hooks,
        }
        self._surveys: dict[_Ids, _Survey] = {}
        self._passing: _Ids | None = None
        self._lock = threading.RLock()

    def walk(self, objects: list[Any]) -> World:
        with self._lock:
            return World(self._roots, objects, self.vocabulary)

    def survey(self, objects: list[Any]) -> _Survey:
        """For a call that has these objects among its arguments."""
        ids = tuple(map(id, objects))
        survey = self._surveys.get(ids)
        if survey is None:
            return self._survey_afresh(ids, objects)
        is_unchanged = survey.world.watch.is_unchanged()
        if is_unchanged and survey.residents.is_unchanged():
            return survey
        with self._lock:
            if not is_unchanged and not survey.world.follow_swaps():
                return self._survey_afresh(ids, objects)
            survey = self._surveys[ids] = survey._replace(residents=Residents(survey.world.tensors))
            return survey

    def _survey_afresh(self, ids: _Ids, objects: list[Any]) -> _Survey:
        world, drop = self.walk(objects), functools.partial(_drop, weakref.ref(self), ids)
        references = [weakref.ref(each, drop) for each in objects if type(each).__weakrefoffset__]
        survey = _Survey(world, Residents(world.tensors), references)
        # Of the worlds that may be keeping a batch alive, only the last one stays.
        kept = [pair for pair in self._surveys.copy().items() if pair[0] != self._passing]
        self._surveys = dict([*kept[-_MOST_WORLDS:], (ids, survey)])
        self._passing = None if all(map(_is_lasting, world.held_arguments)) else ids
        return survey

    def forget_if_copied(self, classes: list[type]) -> bool:
        """Whether a result of those ``classes`` may be a copy, of attributes that no code names."""
        vocabulary = self.vocabulary
        if is_void := vocabulary.reads(COPYING) and not vocabulary.copied.issuperset(classes):
            vocabulary.copied.update(classes)
            self._surveys = {}
        return is_void

    def forget_if_too_narrow(self) -> bool:
        """Whether a function has run that the walks passed over, which makes them void."""
        if is_void := self.vocabulary.is_behind:
            self.vocabulary.catch_up()
            self._surveys = {}
        return is_void
