"""Real TCP flows in the lab, and a witness of what the kernel's classes are set to."""

import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import cache

from pyroute2.netlink.rtnl import RTM_NEWTCLASS, RTMGRP_TC
from pyroute2.netlink.rtnl.tcmsg import tcmsg

SINK_PORT, GOODPUT = 5001, 1448 / 1514
FIRST_DEVICE = 16


def in_thread(work, *arguments):
    def quietly():
        with suppress(OSError):
            work(*arguments)

    threading.Thread(target=quietly, daemon=True).start()


class Traffic:
    """Flows to a sink on one host, which counts what arrives by the sender's port."""

    def __init__(self, lab, sink, ports=(SINK_PORT,)):
        self._lab, self._sockets, self._received, self._flows = lab, [], Counter(), {}
        for port in ports:
            listener = lab.socket(sink, socket.AF_INET6)
            listener.bind(("::", port))
            listener.listen()
            self._sockets.append(listener)
            in_thread(self._accept, listener)

    def flow(self, name, host, address, port=SINK_PORT, **options):
        """Send as fast as the link allows, until `stop`."""
        sender = self._flows[name] = self._open(name, host, (address, port), options)

        def send():
            while True:
                sender.sendall(bytes(65_536))

        in_thread(send)

    def stop(self, name):
        sender = self._flows.pop(name)
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes([1] + [0] * 7))
        sender.shutdown(socket.SHUT_RDWR)
        sender.close()

    def clip(self, size, host, address, port=SINK_PORT, **options):
        """The seconds until all of it has arrived."""
        began, sender = time.monotonic(), self._open("clip", host, (address, port), options)
        sender.settimeout(300)
        sender.sendall(bytes(size))
        sender.shutdown(socket.SHUT_WR)
        sender.recv(1)
        return time.monotonic() - began

    def rates(self, seconds=1.0):
        """Each flow's bits a second on the wire."""
        mark = self.received()
        time.sleep(seconds)
        return self.rates_since(mark)

    def received(self):
        return self._received.copy(), time.monotonic()

    def rates_since(self, mark):
        (before, began), (after, ended) = mark, self.received()
        return {
            name: 8 * (after[name] - before[name]) / (ended - began) / GOODPUT
            for name in self._flows
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _open(self, name, host, address, options):
        sender = self._lab.connect(host, address, **options)
        sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 0)
        sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 16_384)
        sender.sendall(name.encode().ljust(32))
        self._sockets.append(sender)
        return sender

    def _accept(self, listener):
        while True:
            self._sockets.append(connection := listener.accept()[0])
            in_thread(self._drain, connection)

    def _drain(self, connection):
        name = connection.recv(32, socket.MSG_WAITALL).decode().strip()
        while chunk := connection.recv(1 << 20):
            self._received[name] += len(chunk)
        connection.shutdown(socket.SHUT_WR)


class Witness:
    """It hears from the kernel of every class that is made or changed on a host, in order."""

    def __init__(self, lab, host="hub"):
        self._heard, self._socket = [], lab.socket(host, socket.AF_NETLINK, socket.SOCK_RAW)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
        self._socket.bind((0, RTMGRP_TC))
        in_thread(self._listen)

    def __len__(self):
        return len(self._heard)

    def changes(self, first=0):
        """Each one's time, interface, class and rate in bit/s."""
        decoded = ((when, _decode(content)) for when, content in self._heard[first:])
        return [(when, *change) for when, change in decoded if change]

    def rates(self):
        """Of the devices' classes, by interface and class."""
        return {
            (at, number): rate for _, at, number, rate in self.changes() if number >= FIRST_DEVICE
        }

    def _listen(self):
        while True:
            content = self._socket.recv(65_536)
            self._heard.append((time.monotonic(), content))


@cache
def _decode(content):
    message = tcmsg(bytearray(content))
    message.decode()
    if message["header"]["type"] != RTM_NEWTCLASS or message.get("TCA_KIND") != "htb":
        return None
    rate = message.get("TCA_OPTIONS").get("TCA_HTB_PARMS")["rate"]
    return message["index"], message["handle"] & 0xFFFF, 8 * rate
