"""Model servers in made-up time, behind the real dispatch. No clock is read and no socket opened."""

import heapq
import json
from collections import deque
from dataclasses import dataclass, field
from itertools import count

from fogline.live.placing.members import Job, Verdict, Way, declared_members
from fogline.live.placing.model_dispatch import ModelDispatch
from fogline.live.placing.orders import Order
from fogline.live.placing.placer import Placer
from fogline.live.placing.policy import LivePolicy
from fogline.live.placing.runtime import served_settings
from fogline.live.servers.apis import Answer, read_request
from fogline.live.servers.asking import Asking
from fogline.live.servers.catalogue import Catalogue
from fogline.live.servers.survey import Inventory
from fogline.scenario.loading import load_scenario
from fogline.study.entrants import entrants


@dataclass(eq=False)
class Box:
    """As Ollama: requests start in order, and a model is evicted only when it is idle."""

    token: float  # seconds
    slots: int = 1
    holds: int = 1
    load: float = 3.0
    character: float = 0.0
    models: dict = field(default_factory=lambda: dict.fromkeys("abc", 4e9))
    declared: dict = field(default_factory=dict)
    loaded: dict = field(default_factory=dict)  # when each is ready, the least recently used first
    running: list = field(default_factory=list)
    queue: deque = field(default_factory=deque)
    prompts: list = field(default_factory=list)
    loads: int = 0


class World:
    def __init__(self, boxes, policy="adaptive", speaks="native", declares_slots=True):
        """`speaks` is how much an answer says: "native" has its times, "stream" and "whole" do not."""
        machines = [
            {"name": f"m{n}", "url": f"http://box{n}"}
            | ({"slots": box.slots} if declares_slots else {})
            | box.declared
            for n, box in enumerate(boxes)
        ]
        scenario = load_scenario({"machines": machines}, live=True)
        (entrant,) = entrants([policy], ["placement"])["placement"]
        self.catalogue, self.speaks, self.now = Catalogue({}), speaks, 1000.0
        policy = LivePolicy(entrant, served_settings(scenario), None)
        self.dispatch = ModelDispatch(Placer(scenario, policy, {}, self.catalogue), scenario.serve)
        self.boxes = dict(zip(declared_members(scenario), boxes, strict=True))
        self.events, self.order, self.delays, self.asked = [], count(), {}, {}
        self.then = {}
        for member in self.boxes:
            member.is_up = True
        self.dispatch.enrol(self.now, self.boxes)
        for member, box in self.boxes.items():
            listed = {name: {"name": name, "size": size} for name, size in box.models.items()}
            self.dispatch.surveyed(self.now, member, Inventory(listed, listed))
            self.survey(member)

    def at(self, time, event, *about):
        heapq.heappush(self.events, (time, next(self.order), event, about))

    def ask(self, time, model, tokens, messages=("hi",), then=None, **about):
        """`then` is called with the job when it has ended."""
        body = {"model": model, "messages": [{"role": "user", "content": x} for x in messages]}
        request, known = (
            read_request("/api/chat", json.dumps(body).encode()),
            self.catalogue.models[model],
        )
        asking = Asking(request, model, known, self.catalogue.pace(known, False))
        job = Job(Way.OLLAMA, model, 100, time, asking=asking, **about)
        self.asked[job], self.then[job] = (tokens, list(messages)), then
        self.at(time, lambda: self.dispatch.submit(self.now, job))
        return job

    def play(self):
        tick = self.now
        while self.events:
            if self.events[0][0] > tick + 0.05:
                self.now = tick = tick + 0.05
                self.dispatch.tick(self.now)
            else:
                self.now, _, event, about = heapq.heappop(self.events)
                event(*about)
            while self.dispatch.orders:
                self.obey(*self.dispatch.orders.popleft())
        return self.delays

    def obey(self, order, *subject):
        if order is Order.RUN:
            self.enter(subject[1], subject[0].kind, subject[0])
        elif order is Order.LOAD:
            self.enter(*subject, None)
        elif order is Order.SURVEY:
            self.at(self.now + 0.002, self.survey, *subject)
        elif order is Order.WAKE and not subject[0].is_waking:
            (member,) = subject
            member.is_waking, member.waking_since = True, self.now
            self.dispatch.placer.wake(member, self.now)
            self.at(self.now + member.entry.boot, self.woke, member)
        elif order is Order.RECORD:
            self.delays[subject[0]] = self.now - subject[0].arrival
            if then := self.then[subject[0]]:
                then(subject[0])
        assert order is not Order.RAISE

    def woke(self, member):
        member.is_waking, member.is_awake = False, True
        self.dispatch.woke(self.now, member)

    def survey(self, member):
        loaded = {name: {} for name in self.boxes[member].loaded}
        self.dispatch.listed(self.now, member, loaded, self.catalogue.servers[member].changes)

    def enter(self, member, model, job):
        self.boxes[member].queue.append((model, job, self.now))
        self.start_next(member)

    def start_next(self, member):
        box = self.boxes[member]
        while box.queue and (len(box.running) < box.slots or not box.queue[0][1]):
            model, job, sent = box.queue[0]
            if model not in box.loaded and len(box.loaded) >= box.holds:
                idle = [
                    m for m, at in box.loaded.items() if m not in box.running and at <= self.now
                ]
                if not idle:
                    return
                del box.loaded[idle[0]]
            box.queue.popleft()
            box.loads += model not in box.loaded
            ready = box.loaded[model] = box.loaded.pop(model, self.now + box.load)
            ready = max(ready, self.now)
            if job is None:
                self.at(ready, self.end_load, member, ready - sent)
                continue
            tokens, messages = self.asked[job]
            kept = max((len(p) for p in box.prompts[-20:] if messages[: len(p)] == p), default=0)
            reading = box.character * sum(map(len, messages[kept:]))
            box.running.append(model)
            box.prompts.append(messages)
            end = ready + reading + tokens * box.token
            said = {"eval_count": tokens}
            if self.speaks == "native":
                seconds = (ready - self.now, reading, tokens * box.token)
                names = ("load_duration", "prompt_eval_duration", "eval_duration")
                said |= {name: round(x * 1e9) for name, x in zip(names, seconds, strict=True)}
            self.at(
                end if self.speaks == "whole" else ready + reading + box.token,
                self.begin,
                member,
                job,
            )
            self.at(end + 1e-9, self.end, member, job, said)

    def end_load(self, member, seconds):
        self.dispatch.loaded(self.now, member, seconds)
        self.start_next(member)

    def begin(self, member, job):
        self.dispatch.began(self.now, job, member, Answer(self.now, b""))

    def end(self, member, job, said):
        for _ in range(min(self.asked[job][0], 4) * (self.speaks != "whole")):
            job.asking.answer.feed(b"{}")
        job.asking.answer.feed(json.dumps(said).encode())
        self.boxes[member].running.remove(job.kind)
        self.dispatch.answered(self.now, job, member, Verdict.DONE)
        self.start_next(member)
