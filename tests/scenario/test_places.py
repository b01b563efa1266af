"""Topologies and movement, from files as people have them and from a few lines."""

import gzip
import json
from itertools import pairwise
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fogline
from fogline.errors import InputError
from fogline.scenario.inputs import read_inputs
from fogline.scenario.loading import load_scenario

TASKS = {"rate": 5, "count": 200, "size": "1 MB", "runtime": 0.1}
EVERYWHERE = {"machines": [{"name": "m", "at": "*"}], "tasks": TASKS}
CITIES = {"Paris": (2.35, 48.86), "Rome": (12.5, 41.9), "Oslo": (10.75, 59.91)}
GML = (
    'graph [ label "Zoo"\n'
    + "".join(
        f'node [ id {n} label "{name}" Longitude {x} Latitude {y} ]\n'
        for n, (name, (x, y)) in enumerate(CITIES.items())
    )
    + (
        'node [ id 3 label "None" ] node [ id 4 label "None" ]\n'
        "edge [ source 0 target 1 LinkSpeedRaw 622000000.0 ]"
        " edge [ source 0 target 1 LinkSpeedRaw 155000000.0 ]\n"
        "edge [ source 0 target 2 ] edge [ source 2 target 3 ] edge [ source 4 target 3 ] ]"
    )
)
SITES = "SITE_ID,LATITUDE,LONGITUDE,NAME\n101,-37.8100,144.96,Corner St\n102,-37.8200,144.96,Corner St\n"
FCD = """<?xml version="1.0"?><fcd-export>
<timestep time="0.00"/><timestep time="1.00"><vehicle id="v0" x="0" y="1" speed="9"/></timestep>
<timestep time="2.00"><vehicle id="v0" x="60" y="1"/><vehicle id="v1" x="100" y="0"/></timestep>
<timestep time="3.00"><vehicle id="v1" x="400" y="0"/></timestep></fcd-export>"""
ROW = {"grid": {"columns": 2, "spacing": 100}}


def ways(scenario):
    """Each way's bit/s and seconds."""
    found = load_scenario(EVERYWHERE | scenario).topology
    return {
        found.way_name(n): (rate.mean, found.latency[n]) for n, rate in enumerate(found.bandwidths)
    }


def places(movement, network=ROW, seed=0, **more):
    """Each device's rows of time and location."""
    scenario = load_scenario(EVERYWHERE | {"network": network, "movement": movement} | more)
    workload = read_inputs(scenario).workload
    tracks, names = (
        workload.sources.whereabouts.draw(seed, "judging", 3000).tracks,
        workload.sources.city.names,
    )
    found, called = {}, [*scenario.topology.names, "absent", "out"]
    for time, device, at in zip(tracks.time.tolist(), tracks.device, tracks.at, strict=True):
        found.setdefault(names[device], []).append((time, called[at]))
    return {name: rows for name, rows in found.items() if "surplus" not in name}


def test_the_topology_zoo_in_both_its_formats():
    Path("zoo.gml").write_text(GML)
    nx.write_graphml(nx.parse_gml(GML.replace("[", "[ multigraph 1", 1), label=None), "zoo.GraphML")
    found = ways({"network": {"file": "zoo.gml", "bandwidth": "10 Mbit/s", "latency": "7 ms"}})
    assert found == ways(
        {"network": {"file": "zoo.GraphML", "bandwidth": "10 Mbit/s", "latency": "7 ms"}}
    )
    assert found["Rome → Paris"] == pytest.approx((777e6, 1106 / 200_000), rel=0.002)
    assert found["None-4 → None-3"] == (1e7, 0.007) and len(found) == 8
    notes = " ".join(
        fogline.compare(EVERYWHERE | {"network": {"file": "zoo.gml"}}, "nearest", seeds=1).notes
    )
    assert "2 have neither a latency nor" in notes and "3 have no bandwidth" in notes


def test_raycloudsim_with_its_machines_and_its_tasks_sources():
    nodes = [{"NodeName": f"n{n}", "NodeId": n, "MaxCpuFreq": 1000 * (n + 1)} for n in range(3)]
    edges = [
        {"EdgeType": "SingleLink", "SrcNodeID": n, "DstNodeID": (n + 1) % 3, "Bandwidth": 100}
        for n in range(2)
    ]
    edges += [
        {
            "EdgeType": "Link",
            "SrcNodeID": 2,
            "DstNodeID": 0,
            "Bandwidth": [10, 1],
            "BaseLatency": 0.5,
        }
    ]
    Path("config.json").write_text(json.dumps({"Nodes": nodes, "Edges": edges}))
    Path("set.csv").write_text(
        "GenerationTime,TaskSize,CyclesPerBit,DDL,SrcName\n1,50,600,-1,n0\n100,50,600,-1,n2\n"
    )
    scenario = {"network": {"file": "config.json"}, "tasks": {"file": "set.csv"}}
    assert ways({"network": scenario["network"]}) == {
        "n0 → n1": (1e8, 0),
        "n1 → n2": (1e8, 0),
        "n2 → n0": (1e7, 0.5),
        "n0 → n2": (1e6, 0.5),
    }
    log = fogline.compare(scenario, "earliest-finish", seeds=1, log=True).placement.tasks
    assert log["machine"].to_list() == ["n2"] * 2 and log["delay"].to_list() == pytest.approx(
        [11, 10], abs=1e-3
    )


@pytest.mark.parametrize(
    "text",
    [
        SITES,
        SITES.lower().replace(",", ";").replace("\n", "\r\n\r\n"),
        "id,lat,lon\n101,1,2\n102,1,3",
    ],
)
def test_a_table_of_sites_is_joined_to_one_hub(text):
    Path("sites.csv").write_text(text)
    scenario = {"network": {"file": "sites.csv"}, "links": [{"between": ["core", "cloud"]}]}
    assert {"101 → core", "core → 102", "core → cloud"} < ways(scenario).keys()
    assert [
        m.name
        for m in load_scenario(
            EVERYWHERE | scenario | {"machines": [{"name": "m", "at": "cells"}]}
        ).machines
    ] == ["m-101", "m-102"]


def test_a_table_of_sites_with_parents():
    Path("sites.csv").write_text(
        "ID,Latitude,Longitude,Level,Parent\n0,0,0,0,-1\n1,0,0.9,1,0\n2,0,1.8,2,1\n3,0.9,0.9,2,1\n"
    )
    assert ways({"network": {"file": "sites.csv"}})["3 → 1"][1] == pytest.approx(
        100 / 200_000, rel=0.01
    )
    scenario = load_scenario(
        {"network": {"file": "sites.csv"}, "machines": [{"at": "level-1"}], "tasks": TASKS}
    )
    assert [each.at for each in (*scenario.machines, *scenario.devices)] == ["1", "2", "3"]


def test_a_graph_from_python_a_tree_and_a_grid():
    graph = nx.path_graph(3)
    graph.edges[0, 1].update(bandwidth="5 Mbit/s", latency=0.25)
    assert ways({"network": graph}) == ways({"network": {"graph": graph}}) and ways(
        {"network": graph}
    )["1 → 0"] == (5e6, 0.25)
    tree = [
        {"name": "cloud"},
        {"name": "hub", "count": 2, "latency": 1},
        {"name": "cell", "count": 3},
    ]
    found = ways(
        {"network": {"tree": tree}, "links": [{"between": ["cell-4", "hub-2"], "latency": 2}]}
    )
    assert len(found) == 16 and (found["hub-2 → cloud"][1], found["cell-4 → hub-2"][1]) == (1, 2)
    assert len(ways({"network": {"grid": {"rows": 3, "columns": 4}}})) == 2 * 17


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        (
            {"links": [{"between": ["a", "b"]}, {"between": ["a", "c"]}, {"between": ["x", "y"]}]},
            'and "x", "y"',
        ),
        (
            {"links": [{"between": ["a", "b"]}, {"between": ["b", "sink"], "one_way": True}]},
            'and "sink"',
        ),
        (
            {"links": [{"between": ["a", "b"]}, {"between": ["b", "a"]}]},
            r"links\[1\].between: .b. and .a. are joined",
        ),
        ({"links": [{"between": ["a", "b"], "price": "0.09/h"}]}, r"links\[0\].price"),
        (
            {"links": [{"between": ["cell", "b"]}], "machines": [{"at": "cel"}]},
            'Did you mean "cell"',
        ),
        ({"links": [{"between": ["a", "b"]}], "machines": [{}]}, r"machines\[0\].at: is missing"),
        (
            {"network": ROW, "devices": [{"name": "d", "sends": 1}]},
            '"d" sends tasks, but is nowhere',
        ),
        ({"network": {"grid": {"rows": 20_000, "columns": 20_000}}}, "limit of 20,000 locations"),
        ({"network": ROW, "movement": {"model": "road"}}, "movement.speed: is missing"),
        ({"network": ROW, "movement": {"model": "road", "speed": 50}}, "50 km/h"),
        (
            {"machines": [{}], "assets": [{"name": "x", "size": "1 GB", "from": "a"}]},
            "needs a network",
        ),
    ],
)
def test_a_bad_network_is_refused_with_its_cause(scenario, words):
    with pytest.raises(InputError, match=words):
        fogline.compare(EVERYWHERE | scenario, "nearest", seeds=1)


def test_rows_of_attachments_in_any_order_and_with_dates():
    rows = [
        "2026-01-01 10:00:00,Car,cell-1-1",
        "2026-01-01 10:00:30,car,CELL-1-2",
        "2026-01-01 10:01:00,car,",
    ]
    for lines in (rows, rows[::-1]):
        Path("moves.csv").write_text("\n".join(["Time,Device,At", *lines]))
        assert list(places({"file": "moves.csv"}).values()) == [
            [(0, "cell-1-1"), (30, "cell-1-2"), (60, "out")]
        ]
    Path("moves.csv").write_text("time,device,at\n0,car,cell-1-1\n5,car,cell-9\n")
    with pytest.raises(InputError, match=r'moves.csv, line 3: at: "cell-9" is no location'):
        places({"file": "moves.csv"})


def test_positions_go_to_the_nearest_cell_in_range():
    Path("sites.csv").write_text(SITES)
    Path("walk.csv").write_text(
        "Latitude,Longitude\n-37.811, 144.96\n-37.815, 144.96\n-37.819, 144.96\n"
    )
    network, movement = {"file": "sites.csv"}, {"file": "walk.csv", "range": "300 m"}
    assert places(movement | {"step": 10}, network) == {
        "device-1": [(0, "101"), (10, "out"), (20, "102")]
    }
    assert [rows[0][1] for rows in places(movement | {"still": True}, network).values()] == [
        "101",
        "out",
        "102",
    ]
    for given_, net, words in (
        (movement, network, "no column of times"),
        (movement | {"step": 1}, ROW, "in degrees"),
    ):
        with pytest.raises(InputError, match=words):
            places(given_, net)


def test_sumos_vehicles_send_only_while_they_are_there():
    Path("fcd.xml.gz").write_bytes(gzip.compress(FCD.encode()))
    movement = {"file": "fcd.xml.gz", "range": 100}
    assert places(movement) == {
        "v0": [(0, "absent"), (1, "cell-1-1"), (2, "cell-1-2"), (3, "absent")],
        "v1": [(0, "absent"), (2, "cell-1-2"), (3, "out"), (4, "absent")],
    }
    scenario = EVERYWHERE | {
        "network": ROW,
        "movement": movement,
        "tasks": {"rate": 200, "duration": 3, "runtime": 0, "size": 0},
    }
    log = fogline.compare(scenario, "nearest", seeds=1, log=True).placement.tasks
    assert (
        log.filter(device="v0")["arrival"].min() > 1
        and log.filter(device="v1")["arrival"].min() > 2
    )
    assert 250 < len(log) < 350


def test_generated_movement():
    cars, grid = (
        {"devices": [{"count": 30, "sends": 1}]},
        {"grid": {"columns": 4, "spacing": "200 m"}},
    )

    def stays(found, cell=None):
        return [
            b[0] - a[0]
            for rows in found.values()
            for a, b in pairwise(rows[1:])
            if cell in (None, a[1])
        ]

    road = places({"model": "road", "speed": "72 km/h"}, grid, **cars)
    assert stays(road) == pytest.approx([10] * len(stays(road)))
    assert {(a[1][-1], b[1][-1]) for rows in road.values() for a, b in pairwise(rows)} == set(
        zip("1234", "2341", strict=True)
    )
    nomads = places({"model": "nomads", "stay": {"*": 10, "cell-1-2": 40}}, grid, **cars)
    assert [np.mean(stays(nomads, f"cell-1-{n}")) for n in (1, 2)] == pytest.approx(
        [10, 40], rel=0.1
    )
    assert nomads != places({"model": "nomads", "stay": {"*": 10, "cell-1-2": 40}}, grid, 1, **cars)
    walks = places({"model": "waypoints", "speed": "10 m/s"}, grid, **cars)
    assert {
        abs(int(a[1][-1]) - int(b[1][-1])) for rows in walks.values() for a, b in pairwise(rows)
    } == {1}


def test_xml_neither_expands_nor_reaches_another_file():
    entities = '<!DOCTYPE x [<!ENTITY a SYSTEM "secret.txt"><!ENTITY b "&a;&a;">]>'
    Path("bad.xml").write_text(f"{entities}<graphml>&b;</graphml>")
    for scenario in (
        {"network": {"file": "bad.xml"}},
        {"network": ROW, "movement": {"file": "bad.xml"}},
    ):
        with pytest.raises(InputError, match="declares entities"):
            fogline.compare(EVERYWHERE | scenario, "nearest", seeds=1)


GRAPHML = "\n".join(
    nx.generate_graphml(nx.parse_gml(GML.replace("[", "[ multigraph 1", 1), label=None))
)
NODES = json.dumps(
    {
        "Nodes": [{"NodeId": 0, "MaxCpuFreq": 1}, {"NodeId": 1}],
        "Edges": [{"SrcNodeID": 0, "DstNodeID": 1, "Bandwidth": 5}],
    }
)
FILES = {"a.gml": GML, "a.graphml": GRAPHML, "a.json": NODES, "a.csv": SITES, "fcd.xml": FCD}


@given(
    st.sampled_from(list(FILES)),
    st.floats(0, 1),
    st.integers(0, 9),
    st.sampled_from(["", '"', "-", "9e999", "[", "nan", "null"]),
)
def test_a_damaged_file_is_read_or_refused(name, where, length, text):
    at = int(where * len(FILES[name]))
    Path(name).write_text(FILES[name][:at] + text + FILES[name][at + length :])
    scenario = (
        {"network": ROW, "movement": {"file": name}}
        if name == "fcd.xml"
        else {"network": {"file": name}}
    )
    try:
        result = fogline.compare(EVERYWHERE | scenario, "nearest", seeds=1)
    except InputError as error:
        assert name in str(error) or "scenario" in str(error) or "tasks" in str(error)
    else:
        assert result.summary["finished"][0] > 0


def test_a_cell_that_nobody_is_in_is_still_the_edge():
    scenario = {
        "network": {"tree": [{"name": "top"}, {"name": "cell", "count": 3}]},
        "machines": [{"name": "m", "at": "cells"}],
        "devices": [{"at": "cell-1", "sends": 1}],
        "tasks": TASKS,
    }
    assert fogline.compare(scenario, "random", seeds=1).summary["ran_in_edge"][0] == 1


def test_sumos_times_may_be_a_clocks():
    Path("seconds.xml").write_text(FCD)
    Path("clock.xml").write_text(FCD.replace('time="', 'time="00:00:0'))
    assert places({"file": "clock.xml"}) == places({"file": "seconds.xml"})


def test_a_file_may_begin_late_and_its_vehicles_may_be_away_for_a_while():
    back = '<timestep time="4.00"><vehicle id="v0" x="0" y="0"/></timestep></fcd-export>'
    Path("fcd.xml").write_text(FCD.replace("</fcd-export>", back).replace('time="', 'time="2520'))
    assert places({"file": "fcd.xml"})["v0"] == [
        *((0, "cell-1-1"), (1, "cell-1-2"), (2, "absent"), (3, "cell-1-1"), (4, "absent")),
    ]


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        ({"network": {"tree": [{"name": "a"}, {"name": "A"}]}}, r"tree\[1\].name: .A. is taken"),
        (
            {"network": {"tree": [{"name": "a", "latency": 1}]}},
            r"tree\[0\].latency: is for the links up",
        ),
        (
            {"network": ROW, "devices": [{"name": "car", "sends": 1}]}
            | {"movement": {"model": "nomads", "devices": "cra"}},
            "movement.devices: .cra. is no device",
        ),
        (
            {"network": ROW, "devices": [{"name": "car", "sends": 1, "rate": "1 Mbit/s"}]}
            | {"movement": {"model": "nomads"}},
            ".car. has a `rate`",
        ),
    ],
)
def test_a_mistake_is_blamed_on_its_own_key(scenario, words):
    with pytest.raises(InputError, match=words):
        load_scenario(EVERYWHERE | scenario)


def test_a_link_is_set_by_its_usual_name():
    scenario = EVERYWHERE | {"links": [{"between": ["a", "b"]}]}
    assert load_scenario(scenario, {"links.a-b.latency": 2}).topology.latency.tolist() == [2, 2]


def test_a_lone_machine_that_is_far_away_is_the_cloud():
    tree = [{"name": "top"}, {"name": "core"}, {"name": "cell", "count": 2}]
    scenario = {"network": {"tree": tree}, "machines": [{"at": "top"}], "tasks": TASKS}
    assert fogline.compare(scenario, "random", seeds=1).summary["ran_in_cloud"][0] == 1
