"""The logs of a live node's emergencies and capacities, and the scenario that replays them."""

from typing import Any

import polars as pl

from fogline.live.lending.layout import Layout
from fogline.live.state import State, cell
from fogline.scenario.schema import Scenario

_MOST_STEPS = 200_000  # of a capacity, to keep within the limit of a scenario's size
_QUICK_STEPS = 300  # any more would hold up an alarm, and are written only on a start and a stop


class Recorder:
    def __init__(self, state: State) -> None:
        self._state, self._is_stale, self._count = state, True, 0
        self._emergencies = state.log(
            "emergencies.csv", ("time", "device", "state", "priority", "extra")
        )
        self._capacities = state.log("capacity.csv", ("time", "fragment", "capacity"))
        self._first: float | None = state.all("lending").get("first_emergency")

    def emergency(self, now: float, device: str, wanted: tuple[int, int] | None) -> None:
        rest = "on,{},{}".format(*wanted) if wanted else "off,,"
        self._emergencies.add(f"{now:.6f},{cell(device)},{rest}")
        if self._first is None and wanted:
            self._first, self._is_stale = now, True
            self._state.put("lending", "first_emergency", now)

    def capacity(self, now: float, fragment: str, capacity: int) -> None:
        self._capacities.add(f"{now:.6f},{cell(fragment)},{capacity}")
        self._is_stale, self._count = True, self._count + 1

    def write_scenario(self, scenario: Scenario, layout: Layout, is_busy: bool) -> None:
        """Its capacities are those that the devices shared, with no reserves to take off."""
        if not (self._is_stale and self._capacities.path):
            return
        if is_busy and self._count > _QUICK_STEPS:
            return
        self._is_stale, city = False, layout.city
        with self._state.writing():
            columns = {"time": pl.Float64, "fragment": pl.String, "capacity": pl.Int64}
            log = pl.read_csv(
                self._capacities.path.read_bytes(),
                schema=pl.Schema(columns),
                ignore_errors=True,
                raise_if_empty=False,
            )
            self._count = log.height
            fragments = [
                each.model_dump(include={"name", "neighbours", "threshold"}, exclude_defaults=True)
                | self._steps(
                    log.drop_nulls().filter(pl.col("fragment").str.strip_prefix("'") == each.name)
                )
                for each in layout.fragments
            ]
            devices = [
                {
                    "name": entry.name,
                    "fragment": city.fragments[city.fragment[number]],
                    "role": entry.role,
                }
                | {"priority": entry.priority}
                | {key: f"{getattr(city, key)[number]} bit/s" for key in ("rate", "floor", "extra")}
                for number, entry in layout.entries.items()
            ]
            document = {
                "version": 1,
                "lending": scenario.document.get("lending", {}),
                "fragments": fragments,
            }
            document |= {"devices": devices, "emergencies": {"file": "emergencies.csv"}}
            self._state.write_scenario("fragment.toml", document)

    def _steps(self, log: pl.DataFrame) -> dict[str, Any]:
        at = (pl.col("time") - (self._first or float("inf"))).clip(0).round(6)
        steps = log.select(at, "capacity").unique("time", keep="last").sort("time")
        steps = steps.filter(pl.col("capacity").diff().fill_null(1) != 0).head(_MOST_STEPS)
        listed = [{"at": time, "rate": f"{rate} bit/s"} for time, rate in steps.iter_rows()]
        return {"capacity": listed} if listed and not listed[0]["at"] else {}
