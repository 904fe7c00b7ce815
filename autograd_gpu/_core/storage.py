"""The memory behind a tensor and all its views."""

from .._backends.cuda.memory import Loan
from .._backends.cuda.streams import CupyStream
from .._backends.types import Array

_any_is_lent = False  # few programs lend, and looking for a slot that is not set is slow


class Storage:
    """A dense array that owns the memory, and the count of writes to it."""

    __slots__ = ("buffer", "escaped", "inference", "loan", "original", "version")
    loan: Loan  # these two are set only when needed
    original: "Storage"

    def __init__(self, buffer: Array, inference: bool) -> None:
        self.buffer = buffer
        self.inference = inference
        self.version = 0
        self.escaped = False  # see Note [Owning a gradient]

    def with_version(self, version: int) -> "Storage":
        """The same memory with a counter of its own."""
        twin = Storage(self.buffer, self.inference)
        twin.version, twin.escaped, self.escaped = version, True, True
        twin.original = getattr(self, "original", self)  # which keeps the loan for both
        return twin

    def is_lent(self) -> bool:
        return _any_is_lent and hasattr(getattr(self, "original", self), "loan")

    def lend(self, stream: CupyStream) -> None:
        """Keep the memory from being reused until ``stream`` is done with it."""
        global _any_is_lent
        _any_is_lent = True
        owner: Storage = getattr(self, "original", self)
        if not hasattr(owner, "loan"):
            owner.loan = Loan(self.buffer)
        owner.loan.borrowers[stream.ptr] = stream
