"""Faults that damage nothing stored: kills, freezes, cut links, lost leaders, clocks and hot keys."""

import time
from collections.abc import Callable
from functools import partial

from testbed.chaos.cluster import PARTITIONS, TOPIC, SteppingClock
from testbed.chaos.faults import POLL_SECONDS, Fault, Kind, Scene, Steps
from testbed.kafka_cluster import Member
from testbed.process import Process

ROLES = ("ingest", "compactor", "deriver", "master", "worker")
ROUTES = (
    "producers to ingest",
    "roles to a broker",
    "worker to master",
    "trainers to master",
    "trainers to worker",
)
# Longer than the consumer group waits for a member, or the controller for a broker.
EXPELLED_SECONDS = (7.0, 10.0)
# A little longer than a role may take to drain.
DRAIN_SECONDS = 35
CLOCK_STEPS_SECONDS = (2, 60, 3600, 86_400)


def _for_a_while(scene: Scene, strike: Callable[[], None], heal: Callable[[], None]) -> Steps:
    strike()
    yield scene.a_while()
    heal()


def _kill(scene: Scene, process: Process) -> Steps:
    return _for_a_while(scene, process.kill, process.spawn)


def _pause(scene: Scene, process: Process) -> Steps:
    return _for_a_while(scene, process.pause, process.resume)


def _pause_until_expelled(scene: Scene, process: Process) -> Steps:
    process.pause()
    yield scene.dice.uniform(*EXPELLED_SECONDS)
    process.resume()


def _leave(scene: Scene, process: Process) -> Steps:
    process.terminate()
    deadline = time.monotonic() + DRAIN_SECONDS
    while process.running() and time.monotonic() < deadline:
        yield POLL_SECONDS
    if process.running():
        scene.find("stalls", f"{process.name} ignored SIGTERM for {DRAIN_SECONDS} s")
    yield from _kill(scene, process)


def _on_a_role(role: str, harm: Callable[[Scene, Process], Steps], scene: Scene) -> list[Fault]:
    running = filter(Process.running, scene.cluster.processes[role])
    return [Fault(process.name, [process], harm(scene, process)) for process in running]


def _on_a_link(route: str, only_replies: bool, scene: Scene) -> list[Fault]:
    faults = []
    for link in scene.cluster.links[route]:
        strike = link.lose_replies if only_replies else link.cut
        faults.append(Fault(link.address, [link], _for_a_while(scene, strike, link.mend)))
    return faults


def _on_a_leader(harm: Callable[[Scene, Process], Steps], scene: Scene) -> list[Fault]:
    """One broker at a time, and none while one is starting: Kafka would hardly carry a row."""
    kafka = scene.cluster.kafka

    def leader_of_a_used_partition() -> Member | None:
        for partition in scene.dice.sample(range(PARTITIONS), PARTITIONS):
            segments = kafka.brokers[1].data.glob(f"{TOPIC}-{partition}/*.log")
            if any(segment.stat().st_size for segment in segments):
                return kafka.leader(TOPIC, partition)
        return None

    def steps() -> Steps:
        while not (leader := leader_of_a_used_partition()):
            yield 10 * POLL_SECONDS
        scene.note(f"the leader is {leader.name}")
        yield from harm(scene, leader)

    all_are_up = all(broker.running() and broker.ready() for broker in kafka.brokers.values())
    return [Fault("a leader", [kafka], steps())] if all_are_up else []


def _kill_trainers(scene: Scene) -> list[Fault]:
    trainers = scene.trainers
    return [Fault("all ranks", [trainers], _for_a_while(scene, trainers.crash, trainers.start))]


def _pause_a_trainer(scene: Scene) -> list[Fault]:
    trainers = scene.trainers
    return [Fault(rank.name, [trainers], _pause(scene, rank)) for rank in trainers.ranks]


def _step_a_clock(role: str, direction: int, scene: Scene) -> list[Fault]:
    def steps(clock: SteppingClock) -> Steps:
        seconds = direction * scene.dice.choice(CLOCK_STEPS_SECONDS)
        scene.note(f"the clock of {clock.name} is off by {seconds:+} s")
        with clock.stepped(seconds):
            yield scene.a_while()

    return [Fault(clock.name, [clock], steps(clock)) for clock in scene.cluster.clocks[role]]


def _hot_key(scene: Scene) -> list[Fault]:
    def steps() -> Steps:
        scene.producers.send_hot_key()
        yield 0

    return [Fault("the join", [], steps())]


def kinds(join: bool) -> dict[str, Kind]:
    found: dict[str, Kind] = {
        "compactor leaves, then joins": partial(_on_a_role, "compactor", _leave),
        "SIGTERM deriver": partial(_on_a_role, "deriver", _leave),
        "SIGSTOP compactor until it is expelled": partial(
            _on_a_role, "compactor", _pause_until_expelled
        ),
        "kill -9 a partition's leader": partial(_on_a_leader, _kill),
        "SIGSTOP a partition's leader until it is deposed": partial(
            _on_a_leader, _pause_until_expelled
        ),
        "kill -9 trainers": _kill_trainers,
        "SIGSTOP trainer": _pause_a_trainer,
    }
    for role in ROLES:
        found[f"kill -9 {role}"] = partial(_on_a_role, role, _kill)
        found[f"SIGSTOP {role}"] = partial(_on_a_role, role, _pause)
    for route in ROUTES:
        found[f"cut {route}"] = partial(_on_a_link, route, False)
        found[f"lose replies, {route}"] = partial(_on_a_link, route, True)
    for role in (*ROLES, "trainer"):
        found[f"clock steps forwards, {role}"] = partial(_step_a_clock, role, 1)
        found[f"clock steps back, {role}"] = partial(_step_a_clock, role, -1)
    if join:
        found["hot join key"] = _hot_key
    return found
