"""SimGrid with its plainest model of a network, for the scripts that run under Debian's own Python."""

import simgrid

plain = (
    "network/model:CM02",
    "network/crosstraffic:0",
    "network/TCP-gamma:1e15",
    "surf/precision:1e-12",
    "maxmin/precision:1e-12",
)
engine = simgrid.Engine(
    ["oracle", "--log=root.thres:critical", *(f"--cfg={each}" for each in plain)]
)
zone = simgrid.NetZone.create_full_zone("site")
