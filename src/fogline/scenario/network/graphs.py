"""Reading networks from the files that people have: GraphML, GML, RayCloudSim's JSON and tables of sites."""

import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fogline.errors import InputError, printable, quote, suggest
from fogline.files import read_bytes, read_text
from fogline.scenario.distributions import Distribution
from fogline.scenario.fields import amount
from fogline.scenario.logs import Log
from fogline.scenario.network.draft import Draft, Way
from fogline.scenario.network.positions import read_positions
from fogline.scenario.network.schema import Network
from fogline.tables.formats import ending_of
from fogline.tables.table import label_key
from fogline.units import Dimension

MAX_BYTES = 100_000_000
HUB = "core"  # what the sites of a table are joined to, if it names no parents
Attributes = Mapping[str, Any]


def read_network(draft: Draft, section: Network) -> None:
    assert section.file is not None
    path, ending = section.file, ending_of(section.file)
    if ending not in (".graphml", ".xml", ".gml", ".json"):
        return _add_sites(draft, Log(section))
    graph = _read_json(path) if ending == ".json" else _read_graph(path, ending)
    try:
        return add_graph(draft, graph)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def as_lists(graph: Any) -> dict[str, Any]:
    """A NetworkX graph, in the form that its own JSON has."""
    return {
        "directed": graph.is_directed(),
        "nodes": [{**data, "id": str(node)} for node, data in graph.nodes(data=True)],
        "edges": [
            {**data, "source": str(a), "target": str(b)} for a, b, data in graph.edges(data=True)
        ],
    }


def add_graph(draft: Draft, graph: Attributes) -> None:
    """A node goes by its label, with its id if others have the same."""
    nodes, edges = (_tables(graph, *keys) for keys in (["nodes"], ["edges", "links"]))
    labels = [str(node.get("label", node.get("id"))).strip() for node in nodes]
    counts, numbers = Counter(map(label_key, labels)), {}
    for node, label in zip(nodes, labels, strict=True):
        is_plain = label and counts[label_key(label)] == 1
        number = numbers[str(node.get("id"))] = draft.add(
            label if is_plain else f"{label}-{node.get('id')}".lstrip("-")
        )
        with _about(f"the node {quote(label)}"):
            if isinstance(node.get("pos"), list):
                node.update(zip("xy", node["pos"], strict=False))
            for east, north in (("longitude", "latitude"), ("x", "y")):
                if east in node and north in node:
                    draft.put(number, float(node[east]), float(node[north]), east != "x")
                    break
            if "maxcpufreq" in node:
                draft.speeds[number] = amount(node["maxcpufreq"], None, positive=True) / 1000
    for edge in edges:
        ends = [str(edge.get(key)) for key in ("source", "target")]
        with _about(f"the link from {quote(ends[0])} to {quote(ends[1])}"):
            if not numbers.keys() >= set(ends):
                raise ValueError("one of its ends is not a node.")
            rate, latency = edge.get("bandwidth", edge.get("linkspeedraw")), edge.get("latency")
            way = Way(
                None if rate is None else Distribution(fixed=_quantity(rate, Dimension.RATE, True)),
                None if latency is None else _quantity(latency, Dimension.TIME, False),
            )
            draft.bundle(numbers[ends[0]], numbers[ends[1]], way, bool(graph.get("directed")))


@contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{subject}: {printable(str(error))}") from None


def _quantity(given: Any, dimension: Dimension, positive: bool) -> float:
    """A program writes a bare number, in bit/s or seconds."""
    return amount(given, dimension if isinstance(given, str) else None, positive)


def _tables(graph: Attributes, *keys: str) -> list[dict[str, Any]]:
    given = next((graph[key] for key in keys if key in graph), None)
    if not (isinstance(given, list) and all(isinstance(each, dict) for each in given)):
        raise InputError(f"has no list of {keys[0]}.")
    return [{str(key).lower(): value for key, value in each.items()} for each in given]


def _read_graph(path: Path, ending: str) -> dict[str, Any]:
    import networkx  # takes a tenth of a second

    try:
        if ending == ".gml":  # the Topology Zoo has parallel links, and does not say so
            text = re.sub(
                r"\bgraph\s*\[", "graph [ multigraph 1 ", read_text(path, MAX_BYTES), count=1
            )
            return as_lists(networkx.parse_gml(text, label=None))
        return as_lists(networkx.read_graphml(io.BytesIO(plain_xml(path)), force_multigraph=True))
    except InputError:
        raise
    except Exception as error:  # its parsers raise whatever a damaged file runs into
        raise InputError(f"{path}: not a whole graph ({quote(error)}).") from None


def plain_xml(path: Path, limit: int = MAX_BYTES) -> bytes:
    content = read_bytes(path, limit)
    if b"<!ENTITY" in content[:100_000].replace(b"\0", b""):
        raise InputError(f"{path}: declares entities, which could expand without end. Remove them.")
    return content


def _read_json(path: Path) -> dict[str, Any]:
    """NetworkX's own, or RayCloudSim's, whose rates are taken as Mbit/s and speeds as MHz."""
    try:
        graph = json.loads(read_text(path, MAX_BYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}.") from None
    if not isinstance(graph, dict):
        raise InputError(f"{path}: has no list of nodes.")
    if "Nodes" not in graph:
        return graph
    with _about(str(path)):
        keys = {"nodeid": "id", "nodename": "label", "locx": "x", "locy": "y"}
        nodes = [
            {keys.get(key, key): v for key, v in each.items()} for each in _tables(graph, "Nodes")
        ]
        return {"directed": True, "nodes": nodes, "edges": list(_one_way(_tables(graph, "Edges")))}


def _one_way(edges: Iterable[Attributes]) -> Iterable[dict[str, Any]]:
    for edge in edges:
        ends, given = [edge.get("srcnodeid"), edge.get("dstnodeid")], edge.get("bandwidth")
        rates = given if isinstance(given, list) else [given] * 2
        for way, rate in enumerate(rates[: 1 if edge.get("edgetype") == "SingleLink" else 2]):
            figures = {"bandwidth": amount(rate, None) * 1e6, "latency": edge.get("baselatency")}
            yield {"source": ends[way], "target": ends[1 - way], **figures}


def _add_sites(draft: Draft, log: Log) -> None:
    """Each is joined to its parent or, in a table that has none, to one hub."""
    table, count = log.table, log.table.frame.height
    codes, names = (
        log.labels("name")
        if "name" in log.columns
        else (np.arange(count), [f"site-{n + 1}" for n in range(count)])
    )
    if "name" in log.columns:
        log.need(["name"])
        table.check(log.columns["name"], ~pl.Series(codes).is_first_distinct(), "is there twice.")
    positions = read_positions(log)
    if positions is None and "parent" not in log.columns:
        raise log.lacks(
            "latitude and longitude, x and y, or parent", 'latitude = "...", longitude = "..."'
        )
    with _about(str(table.path)):
        sites = [draft.add(names[code]) for code in codes]
        for site, point in zip(sites, positions.points.tolist(), strict=True) if positions else ():
            if not math.isnan(point[0] + point[1]):
                draft.put(
                    site, point[0], point[1], positions is not None and positions.is_in_degrees
                )
    parents: list[int | None] = [None] * count
    if "parent" in log.columns:
        codes, labels = log.labels("parent")
        found = [draft.numbers.get(label_key(label)) for label in labels]
        is_odd = [
            at is None and label not in ("", "-1") for at, label in zip(found, labels, strict=True)
        ]
        if any(is_odd):
            hint = suggest(labels[is_odd.index(True)], names)
            table.refuse(
                log.columns["parent"], pl.Series(np.array(is_odd)[codes]), f"is not a site. {hint}"
            )
        parents = [found[code] for code in codes]
    else:
        parents = [draft.add(HUB)] * count
    for site, parent in zip(sites, parents, strict=True):
        if parent is not None:
            draft.join(site, parent, Way())
    above = set(parents)
    draft.groups["cells"] = [site for site in sites if site not in above]
    if "level" in log.columns:
        codes, labels = log.labels("level")
        for site, code in zip(sites, codes, strict=True):
            draft.groups.setdefault(f"level-{label_key(labels[code])}", []).append(site)
    draft.notes += log.notes
