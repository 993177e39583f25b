"""This module stores a team's tuning records."""

from collections.abc import Mapping
from dataclasses import dataclass

from tensormill.common import limits
from tensormill_gateway.stores.tables import records
from tensormill_gateway.stores.workers import Workers


@dataclass(frozen=True)
class TeamRecords:
    workers: Workers
    team: str

    def get(self, target: str) -> Mapping[str, str]:
        """Return the records of the first device by name that has any and is on offer now."""
        ours = records.select().where(records.c.team == self.team, records.c.target == target)
        rows = self.workers.database.rows(ours)
        devices = (x for worker in self.workers.serving(self.team) for x in worker.devices)
        offered = {x.name for x in devices if target in x.targets} if rows else set()
        first = min(offered & {row.device for row in rows}, default=None)
        return {row.kernel: row.choice for row in rows if row.device == first}

    def put(self, target: str, device: str, choices: Mapping[str, str]) -> None:
        database, name = self.workers.database, limits.fitted_name(device).replace("\0", "")
        for kernel, choice in choices.items():
            key = {"team": self.team, "target": target, "device": name, "kernel": kernel}
            adding = database.insert(records).values(**key, choice=choice)
            database.write(
                adding.on_conflict_do_update(index_elements=[*key], set_={"choice": choice})
            )
