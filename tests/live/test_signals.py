import pytest
from hypothesis import given
from hypothesis import strategies as st

from fogline.live.lending.episodes import Episode
from fogline.live.lending.payloads import Rule, read_capacity
from fogline.scenario.signals import PRESETS, Feed, Signal


@pytest.mark.parametrize(
    ("signal", "payload", "meaning"),
    [
        ("frigate", b"ALERT", True),
        ("frigate", b"DETECTION", False),
        ("frigate-motion", b"ON", True),
        ("zigbee2mqtt", b'{"occupancy": true, "battery": 80}', True),
        ("zigbee2mqtt", b'{"contact": false}', True),
        ("zigbee2mqtt", b'{"contact": true, "smoke": false}', False),
        ("zigbee2mqtt", b'{"battery": 80, "smoke": null}', None),
        ("home-assistant", b"off", False),
        ("home-assistant", b"unavailable", None),
        ("tasmota", b'{"Switch1":{"Action":"ON"}}', True),
        ("tasmota", b'{"POWER":"ON"}', None),
        ("tasmota", b"", None),
        ({"preset": "Frigate", "on": ["alert", "detection"], "off": "none"}, b"DETECTION", True),
        ({"topic": "t", "key": "a.b", "on": 2, "off": False}, b'{"a": {"b": 2}}', True),
    ],
)
def test_payloads(signal, payload, meaning):
    assert Rule(Signal.model_validate(signal)).read(payload) is meaning


@given(st.sampled_from(list(PRESETS)), st.binary() | st.text('{}[]":,.0aeflnrstu-').map(str.encode))
def test_any_payload_is_read_or_refused(preset, payload):
    try:
        assert Rule(Signal.model_validate(preset)).read(payload) in (True, False, None)
        assert 0 <= read_capacity(Feed(topic="t"), payload) <= 1e12
    except ValueError as error:
        assert str(error)


def test_capacities():
    assert (
        read_capacity(Feed(topic="t", key="ul.rate", unit="kbit/s"), b'{"ul": {"rate": 20.5}}')
        == 20_500
    )
    assert read_capacity(Feed(topic="t"), b"3 Mbit/s") == 3e6
    for payload in (b"nan", b"inf", b"-1", b"1e14", b"[" * 5000, b""):
        with pytest.raises(ValueError):
            read_capacity(Feed(topic="t"), payload)


def emergencies(script, hold=0):
    """A letter a second: on, off, a retained on, another holder's on and off, or nothing."""
    episode, seen = Episode(), ""
    for now, letter in enumerate(script):
        if letter in "1rH":
            episode.on(now, "h" * (letter == "H"), letter == "r", 4)
        elif letter in "0h":
            episode.off(now, "h" * (letter == "h"), hold, 4)
        episode.tick(now, 4)
        seen += "." if episode.began is None else "E"
    return seen


@pytest.mark.parametrize(
    ("script", "hold", "expected"),
    [
        ("1-0-", 0, "EE.."),
        ("10---", 2, "EEE.."),
        ("1111111101", 0, "EEEE.....E"),  # stuck on
        ("1-----1-", 0, "EEEE..EE"),  # a button, which never says off
        ("r-r------r", 0, "EEEE......"),
        ("1H0h-", 0, "EEE.."),
        ("0h-", 0, "..."),
        ("H--1111111", 0, "EEEEEEE..."),  # a drill is left on, and the real alarm has its own time
        ("1111H1111h", 0, "EEEEEEEE.."),  # a stuck sensor takes nothing from another holder
        ("1--0----", 9, "EEEE...."),  # the hold does not pass the limit
    ],
)
def test_episodes(script, hold, expected):
    assert emergencies(script, hold) == expected
