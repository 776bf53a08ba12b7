"""How a command ends when something is wrong."""

import contextlib
import os
import select
import sys
import warnings
from collections.abc import Iterator

from baselines.common._system.launcher import launcher_rank
from baselines.common._system.signals import Interrupted, guarded, raising_on_signals
from baselines.common._system.terminal import in_notebook
from baselines.common.errors import RunError, UsageError, exit_code
from baselines.common.logger import LogWarning
from baselines.common.ranks import Ranks

_STDOUT = 1


@contextlib.contextmanager
def reporting_errors(alone: bool = False) -> Iterator[Ranks]:
    """Join the launcher's ranks, unless `alone`. An explained error becomes one message and an exit code."""
    with raising_on_signals(), guarded():
        try:
            with _explaining_errors(alone) as ranks:
                yield ranks
        except Interrupted as interruption:
            if in_notebook():
                raise
            if launcher_rank() == 0 and not interruption.reported:
                with contextlib.suppress(OSError):  # the terminal may be gone
                    print(f"Stopped by {interruption}.", file=sys.stderr, flush=True)
            raise SystemExit(interruption.exit_code) from None


@contextlib.contextmanager
def _explaining_errors(alone: bool) -> Iterator[Ranks]:
    ranks = Ranks()
    try:
        ranks = ranks if alone else Ranks.join()
        with ranks.failing_together():
            yield ranks
    except (UsageError, RunError) as error:
        if in_notebook():  # where an exit would only hide the message
            raise
        messages = ranks.gather(str(error))
        if ranks.rank == 0:
            for message in dict.fromkeys(messages):
                source = "" if messages.count(message) == ranks.size else f"rank {messages.index(message)}: "
                print(f"error: {source}{message}", file=sys.stderr, flush=True)
        ranks.gather(None)  # a launcher may kill rank 0 as soon as another rank exits
        raise SystemExit(exit_code(error)) from None
    except BrokenPipeError:
        if not _output_has_no_reader():
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STDOUT)  # or Python complains again when it flushes at exit
        raise SystemExit(1) from None


def _output_has_no_reader() -> bool:
    """True after `| head`, and false when the broken pipe is another, such as an environment's own."""
    poll = select.poll()
    poll.register(_STDOUT, select.POLLERR | select.POLLHUP)
    return bool(poll.poll(0))


@contextlib.contextmanager
def printing_notes() -> Iterator[None]:
    """Show each warning once, as a line without its place in the source."""
    seen = set()

    def show(message: Warning | str, *_: object) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            print(f"note: {message}", file=sys.stderr, flush=True)

    with warnings.catch_warnings():
        warnings.simplefilter("always", LogWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        yield
