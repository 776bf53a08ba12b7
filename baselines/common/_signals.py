"""Turns SIGINT, SIGTERM, SIGHUP and SIGUSR1 into an exception, never in the middle of an MPI call."""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, ClassVar

_UNHANDLED = (signal.default_int_handler, signal.SIG_DFL)
# The handlers that we replace. A shell ignores SIGINT for every background job, while nohup means what it says.
_REPLACEABLE = {
    **dict.fromkeys((signal.SIGINT, signal.SIGTERM), (*_UNHANDLED, signal.SIG_IGN)),
    **dict.fromkeys((signal.SIGHUP, signal.SIGUSR1), _UNHANDLED),
}
FAILURE_ELSEWHERE = 255  # in place of a signal's number, from a rank that has failed
_SECONDS_TO_FINISH = 5.0  # launchers and impatient users repeat a signal while the run is being saved
_HANDLED = b"\0"  # for the watching thread; no signal has this number


class Interrupted(BaseException):
    """A signal has reached this process or another rank."""

    def __init__(self, number: int, *, shared: bool = False) -> None:
        super().__init__("an error on another rank" if number == FAILURE_ELSEWHERE else signal.Signals(number).name)
        self.number = number
        self.shared = shared  # whether every rank knows
        self.reported = False

    @property
    def exit_code(self) -> int:
        """What a shell reports for a process that this signal ended."""
        return 128 + self.number


class _Process:
    """Signals belong to the whole process, so this state does too."""

    wakeup: socket.socket | None = None  # to the watching thread, while we handle signals
    replaced: ClassVar[dict[Any, Any]] = {}  # the handlers that ours stand in for
    repeated_at: float | None = None
    received = 0
    raised_at = -_SECONDS_TO_FINISH
    deferring = False
    action: Callable[[int], object] | None = None


def _handle(number: int, frame: object) -> None:
    if _Process.wakeup is not None:
        with contextlib.suppress(BlockingIOError):
            _Process.wakeup.send(_HANDLED)
    if _Process.received and _Process.repeated_at is None:
        _Process.repeated_at = time.monotonic()
    _Process.received = _Process.received or number
    if not _Process.deferring and time.monotonic() - _Process.raised_at > _SECONDS_TO_FINISH:
        raise_if_interrupted()


def raise_if_interrupted() -> None:
    """Also for a signal whose exception was swallowed, as happens in finalisers and some imports."""
    if _Process.received:
        _Process.raised_at = time.monotonic()
        raise Interrupted(_Process.received)


def is_out_of_patience() -> bool:
    """Whether a second signal came some seconds ago, so that nothing should be waited for any more."""
    return _Process.repeated_at is not None and time.monotonic() - _Process.repeated_at > _SECONDS_TO_FINISH


def interrupt_from_another_rank(number: int) -> Interrupted:
    """The exception to raise for a signal that another rank has reported."""
    # This rank's own copy of the signal may still be on its way, and must not break into the clean-up.
    _Process.raised_at = time.monotonic()
    return Interrupted(number, shared=True)


@contextlib.contextmanager
def deferring() -> Iterator[None]:
    """Let a collective operation finish, because leaving one half done would hang the other ranks."""
    _Process.deferring = True
    try:
        yield
    finally:
        _Process.deferring = False
    raise_if_interrupted()


@contextlib.contextmanager
def raising_on_signals() -> Iterator[None]:
    """Inside, a signal raises Interrupted.

    The outermost block ends with KeyboardInterrupt or SystemExit(128 + its number). A handler that the caller installed
    stays in charge, and only the main thread can take signals.
    """
    if _Process.wakeup is not None or not _is_main_thread():
        yield
        return
    previous = {number: now for number, ours in _REPLACEABLE.items() if (now := signal.getsignal(number)) in ours}
    _Process.replaced = previous
    try:
        for number in previous:
            signal.signal(number, _handle)
        with _watching_thread(previous):
            yield
    except Interrupted as interruption:
        is_keyboard = interruption.number == signal.SIGINT
        ending = KeyboardInterrupt() if is_keyboard else SystemExit(interruption.exit_code)
        for note in getattr(interruption, "__notes__", ()):
            ending.add_note(note)
        raise ending from None
    finally:
        _give_back_signals()


@contextlib.contextmanager
def _watching_thread(numbers: Collection[int]) -> Iterator[None]:
    """Python handles signals only between bytecodes, so a thread sees those that come during a call into C."""
    near, far = socket.socketpair()
    thread = threading.Thread(target=_watch, args=(far, numbers), name="signal-watcher", daemon=True)
    with near, far:
        near.setblocking(False)
        thread.start()
        # The interpreter's handler in C writes each signal's number here, whatever Python is doing.
        previous, _Process.wakeup = signal.set_wakeup_fd(near.fileno()), near
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous)
            _Process.wakeup = None
            near.shutdown(socket.SHUT_WR)
            thread.join()


def _watch(connection: socket.socket, numbers: Collection[int]) -> None:
    """Call the action at each signal, and kill the process if Python never handles a repeated one."""
    count = 0
    try:
        while byte := connection.recv(1):
            if byte == _HANDLED:
                connection.settimeout(None)
            elif byte[0] in numbers:
                count += 1
                connection.settimeout(_SECONDS_TO_FINISH if count > 1 else None)
                if (action := _Process.action) is not None:
                    action(byte[0])
    except TimeoutError:
        report("A repeated signal found the process stuck outside Python, so it is killed.")
        os.kill(os.getpid(), signal.SIGKILL)


def report(message: str) -> None:
    """Print to stderr, which may be gone after SIGHUP."""
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def _give_back_signals() -> None:
    for number, handler in _Process.replaced.items():
        signal.signal(number, handler)
    _Process.replaced, _Process.received, _Process.repeated_at = {}, 0, None
    _Process.raised_at = -_SECONDS_TO_FINISH


def _forget_the_run() -> None:
    """In a forked child, such as an environment's simulator, whose signals are not the run's."""
    if _Process.wakeup is not None:
        signal.set_wakeup_fd(-1)
    _Process.wakeup = _Process.action = None
    _give_back_signals()


os.register_at_fork(after_in_child=_forget_the_run)


@contextlib.contextmanager
def preferring_signals() -> Iterator[None]:
    """An error that follows a signal is its effect, such as a worker that got the same signal and died."""
    try:
        yield
    except Exception:
        raise_if_interrupted()
        raise


@contextlib.contextmanager
def watching_signals(action: Callable[[int], object]) -> Iterator[None]:
    """Inside, call `action` from a thread as soon as a signal arrives, even during a call into C."""
    outer, _Process.action = _Process.action, action if _is_main_thread() else _Process.action
    try:
        yield
    finally:
        if _is_main_thread():
            _Process.action = outer


def leave_signals_to_the_parent() -> None:
    """For a worker. It has a handler that does nothing, because programs that it starts would inherit ignoring."""
    for number in _REPLACEABLE:
        _Process.replaced[number] = signal.signal(number, lambda number, frame: None) or signal.SIG_DFL
        signal.siginterrupt(number, False)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
