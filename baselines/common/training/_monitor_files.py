"""One monitor file for each environment of a rank."""

import time
from collections.abc import Iterable
from pathlib import Path

from baselines.common.wrappers import Episode, ResultsWriter


class MonitorFiles:
    def __init__(
        self, directory: Path, rank: int, num_envs: int, env_name: str, keywords: list[str], append: bool
    ) -> None:
        self._paths = [directory / f"{rank}.{index}.monitor.csv" for index in range(num_envs)]
        self._header = {"t_start": time.time(), "env_id": env_name}
        self._writers = [ResultsWriter(path, self._header, keywords, append) for path in self._paths]
        self._keywords = [set(keywords) for _ in self._paths]

    def write(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            index = episode.env_index
            extras = episode.extras | ({episode.apart[0]: int(episode.apart[1])} if episode.apart else {})
            if not self._keywords[index].issuperset(extras):  # is_success comes unannounced
                self._keywords[index].update(extras)
                self._writers[index].close()
                self._writers[index] = ResultsWriter(self._paths[index], self._header, extras, append=True)
            writer = self._writers[index]
            row = {"r": round(episode.score, 6), "l": episode.length, "t": round(episode.time - writer.t_start, 6)}
            writer.write_row(extras | row)

    def close(self) -> None:
        for writer in self._writers:
            writer.close()
