"""Race our defaults against Stable-Baselines3 and SBX, from the command to a target score.

python -m benchmarks.suite                         # every stage. Use an idle machine
python -m benchmarks.suite race report             # only these stages
python -m benchmarks.suite try --flags gamma=0.9   # our runs alone, for choosing defaults on the tuning half

peers   records the peers' learning curves by step, in peer_curves.jsonl
race    times our runs to the target, and the peers' rates beside them. Only this stage needs an idle machine
later   reads our score after three times the peer's steps
others  trains the algorithms that are not raced
report  writes the tables and the chart into the manual and the README

A stage skips what is on record, so it can be stopped and run again. Delete results.jsonl to measure ours afresh.
Both Pythons need the packages in benchmarks/suite/requirements.txt.
"""

import argparse
import itertools
import math

from benchmarks.suite import measuring, report
from benchmarks.suite.peer import ZOO
from benchmarks.suite.records import PEER_CURVES, RESULTS
from benchmarks.suite.tasks import OTHERS, RACED, TASKS, TUNING

_STAGES = ("peers", "race", "later", "others", "report")
# The faster library for each algorithm. On PPO and DQN their rates are level, and Stable-Baselines3 starts sooner.
_LIBRARIES = {"ppo2": "sb3", "deepq": "sb3", "sac": "sbx", "td3": "sbx"}


def _options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stages", nargs="*", choices=[*_STAGES, "try", "all"], default="all")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, help="by default all, or for try the tuning half")
    parser.add_argument("--algs", nargs="+", choices=RACED + OTHERS)
    parser.add_argument("--libraries", nargs="+", choices=["sb3", "sbx"], help="for peers; by default the faster")
    parser.add_argument("--seeds", nargs="+", type=int, help="by default 0, 1 and 2, or for try 10")
    parser.add_argument("--flags", nargs="*", default=[], help="for try: settings of ours, as name=value")
    parser.add_argument("--seconds", type=float, default=600, help="the limit on each run")
    parser.add_argument("--peer_python", default=".venv-peers/bin/python", help="a Python with peers.txt installed")
    return parser.parse_args()


def _try(task, alg, options):
    for seed in options.seeds or [10]:
        run = measuring.run_ours(task, alg, seed, options.seconds, options.flags)
        outcome = f"{run['seconds']:.1f} s" if run["steps"] < math.inf else f"only {run['score']:.4g}"
        print(f"{task}, {alg}, seed {seed}: {outcome} at {min(run['steps'], run['last_step']):,.0f} steps", flush=True)


def _measure(stage, task, alg, options):
    case, seeds, limit = {"task": task, "alg": alg}, options.seeds or [0, 1, 2], options.seconds
    if stage == "peers":
        kinds = ["defaults", "zoo"] if f"{alg}/{task}" in ZOO else ["defaults"]
        for library, kind, seed in itertools.product(options.libraries or [_LIBRARIES[alg]], kinds, seeds):
            key = case | {"peer": f"{library}/{kind}", "seed": seed}
            PEER_CURVES.complete(key, measuring.record_peer, options.peer_python, *key.values(), limit)
    elif stage == "later":
        if steps := measuring.later_steps(task, alg):
            key = case | {"stage": stage, "seed": seeds[0], "after": steps}
            RESULTS.complete(key, measuring.run_ours, task, alg, seeds[0], limit, (), steps)
    else:
        for seed in seeds:
            RESULTS.complete(case | {"stage": stage, "seed": seed}, measuring.run_ours, task, alg, seed, limit)
        for peer, steps in measuring.peer_steps(task, alg).items():
            key = case | {"stage": stage, "peer": peer, **steps._asdict()}
            RESULTS.complete(key, measuring.time_peer, options.peer_python, task, alg, peer, steps.steps)


def main():
    options = _options()
    for stage in _STAGES if "all" in options.stages else options.stages:
        if stage == "report":
            report.write_tables()
            report.draw_chart()
            continue
        usual = OTHERS if stage == "others" else RACED
        algs = [alg for alg in options.algs or usual if alg in usual or stage == "try"]
        for task, alg in itertools.product(options.tasks or (TUNING if stage == "try" else TASKS), algs):
            if TASKS[task].suits(alg):
                _try(task, alg, options) if stage == "try" else _measure(stage, task, alg, options)


if __name__ == "__main__":
    main()
