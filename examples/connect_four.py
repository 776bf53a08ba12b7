"""An opponent for PettingZoo's connect four, which looks two moves ahead.

python -m baselines.evaluate RUN --opponent=examples.connect_four:two_ply
"""

import numpy as np


def two_ply(observation, action_mask):
    """Win if it can. Otherwise take any move after which the other side cannot win at once."""
    own, other = np.moveaxis(observation["observation"] > 0, 2, 0)

    def worth(column):
        after = _dropped(own, other, column)
        if _has_four(after):
            return 1
        replies = np.flatnonzero(~(after | other)[0])
        return -any(_has_four(_dropped(other, after, reply)) for reply in replies)

    columns = np.flatnonzero(action_mask)
    worths = np.array([worth(column) for column in columns])
    return np.random.choice(columns[worths == worths.max()])  # `evaluate` seeds it


def _dropped(own, other, column):
    after = own.copy()
    after[np.flatnonzero(~(own | other)[:, column])[-1], column] = True
    return after


def _has_four(discs):
    # As the bits of a number, with a blank column so that no line wraps round.
    bits = int.from_bytes(np.packbits(discs, axis=1).tobytes())
    return any(bits & bits >> step & bits >> 2 * step & bits >> 3 * step for step in (1, 7, 8, 9))
