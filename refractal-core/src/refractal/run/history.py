"""What earlier runs have published, which is all that resuming needs."""

import polars as pl

from refractal.results.folder import Results

_SETTLED = 0


class History:
    def __init__(self, results: Results) -> None:
        retry = pl.col("error_kind") != "refused"
        following = pl.when(retry).then(pl.col("attempt") + 1).otherwise(_SETTLED)
        self._next = dict(results.episodes(["episode_id", following.alias("next")]).iter_rows())

    def next_attempt(self, episode_id: str) -> int | None:
        """None for an episode that has its verdict, or a refusal that another try would repeat."""
        return self._next.get(episode_id, 1) or None
