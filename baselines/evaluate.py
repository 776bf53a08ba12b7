"""Score a saved model: python -m baselines.evaluate RUN_OR_CHECKPOINT. See --help."""

import contextlib
import json
import sys
from collections.abc import Sequence

from baselines._commands.evaluate import EvaluationFlags, Report, as_text, evaluations, level_report
from baselines._commands.exits import reporting_errors
from baselines.common.evaluation import describe
from baselines.common.settings import read_command

_USAGE = """python -m baselines.evaluate RUN_OR_CHECKPOINT [--name=value ...]

Plays whole episodes in the environment that the model was trained in, and reports their raw scores."""


def main(argv: Sequence[str] | None = None) -> list[Report]:
    """Evaluate as the flags say, and return the report on each checkpoint."""
    reports, output = [], sys.stdout
    with reporting_errors():
        if (flags := read_command(argv, EvaluationFlags, _USAGE)) is None:
            return []
        if flags.test:
            report = level_report(flags)
            print(json.dumps(report) if flags.json else f"{describe(report)}\nEach level is in {report['table']}.")
            return [report]
        # What an environment prints must not get into the JSON.
        with contextlib.redirect_stdout(sys.stderr), contextlib.closing(evaluations(flags)) as series:
            for report in series:
                reports.append(report)
                print(json.dumps(report) if flags.json else as_text(report), file=output, flush=True)
                if cut := report["unfinished"]:
                    print(f"warning: {cut} episodes were cut at --max_steps, and count with their score so far.")
    return reports


if __name__ == "__main__":
    main()
