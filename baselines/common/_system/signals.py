"""SIGINT and SIGTERM as an exception, raised only where every rank can still be told."""

import contextlib
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_REPLACEABLE = (signal.default_int_handler, signal.SIG_DFL, signal.SIG_IGN)
_SECONDS_TO_FINISH = 5.0  # launchers and impatient users repeat a signal while the run is being saved


class Interrupted(BaseException):
    """A signal has reached this process or another rank."""

    def __init__(self, number: int, *, shared: bool = False) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number
        self.shared = shared  # whether every rank knows
        self.reported = False

    @property
    def exit_code(self) -> int:
        """What a shell reports for a process that this signal ended."""
        return 128 + self.number


class _Process:
    """Signals belong to the whole process, so this state does too."""

    handling = False
    received = 0
    raised_at = -_SECONDS_TO_FINISH
    deferring = False


def _handle(number: int, frame: object) -> None:
    _Process.received = _Process.received or number
    if not _Process.deferring and time.monotonic() - _Process.raised_at > _SECONDS_TO_FINISH:
        raise_if_interrupted()


def raise_if_interrupted() -> None:
    """Also for a signal whose exception was swallowed, as happens in finalisers and some imports."""
    if _Process.received:
        _Process.raised_at = time.monotonic()
        raise Interrupted(_Process.received)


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
    """Inside, a signal raises Interrupted. The outermost block ends with KeyboardInterrupt or SystemExit(143).

    A handler that the caller installed stays in charge, and only the main thread can take signals.
    """
    if _Process.handling or threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {number: signal.getsignal(number) for number in _SIGNALS if signal.getsignal(number) in _REPLACEABLE}
    _Process.handling = True
    try:
        for number in previous:
            signal.signal(number, _handle)
        yield
    except Interrupted as interruption:
        is_keyboard = interruption.number == signal.SIGINT
        raise (KeyboardInterrupt() if is_keyboard else SystemExit(interruption.exit_code)) from None
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        _Process.handling, _Process.received, _Process.raised_at = False, 0, -_SECONDS_TO_FINISH


@contextlib.contextmanager
def blaming_signals() -> Iterator[None]:
    """An error that follows a signal is its effect, such as a worker that got the same signal and died."""
    try:
        yield
    except Exception:
        raise_if_interrupted()
        raise


@contextlib.contextmanager
def watching_signals(action: Callable[[int], None]) -> Iterator[None]:
    """Call `action` from a thread as soon as a signal arrives, even while the main thread is in TensorFlow or MPI."""
    handled = [number for number in _SIGNALS if signal.getsignal(number) is _handle]
    if not handled or threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def watch() -> None:
        while data := reader.recv(1):
            if data[0] in handled:
                action(data[0])

    thread = threading.Thread(target=watch, name="signal-watcher", daemon=True)
    with reader, writer:
        thread.start()
        previous = signal.set_wakeup_fd(writer.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous)
            writer.shutdown(socket.SHUT_WR)
            thread.join()
