"""A CSV file with a row for each case and seed, which is filled in one run at a time."""

import fnmatch
import itertools

import pandas


def fill_table(options, cases, columns, scores):
    """Add `scores(name, seed)` to `options.scores` for those of `options.cases` and `options.seeds` that it lacks."""

    def read():
        return pandas.read_csv(options.scores) if options.scores.exists() else pandas.DataFrame(columns=columns)

    names = [name for pattern in options.cases for name in fnmatch.filter(cases, pattern)]
    for name, seed in itertools.product(names, options.seeds):
        if [name, seed] not in read()[["case", "seed"]].to_numpy().tolist():
            row = pandas.DataFrame([scores(name, seed)], columns=columns)
            row.to_csv(options.scores, mode="a", header=not options.scores.exists(), index=False, float_format="%.2f")
    print(read().sort_values(["case", "seed"]).to_string(index=False, na_rep=""))
