# SPDX-License-Identifier: Apache-2.0
"""Plays a call's transcript, which it reads as JSON, in SimGrid. Prints the microseconds until the last block ends.

Each block is an actor. A host has a NIC, which sends and receives at once, and the PCIe uplink that all its tiles
cross, whether they come or go. The switch between hosts never blocks. Flows share those links max-min fairly, by the
model CM02.

A simulated second stands for a microsecond, which keeps the times far above SimGrid's precision.
"""

import itertools
import json
import sys
from typing import Any

import simgrid

# What a NIC moves in a unit of time. Sizes are scaled to it, as a transcript has only times.
NIC_RATE = 1e6
OPTIONS = ["--cfg=network/model:CM02", "--cfg=network/crosstraffic:0", "--cfg=network/TCP-gamma:1e30"]


def build_hosts(transcript: dict[str, Any]) -> list[Any]:
    actions = transcript["actions"]
    sends = [action["Send"] for blocks in actions for block in blocks for action in block if "Send" in action]
    uplink_rate = next((NIC_RATE * send["nic"] / send["uplink"] for send in sends if send["uplink"]), None)
    zone = simgrid.NetZone.create_full_zone("rail")

    def link(name: str, rate: float, latency: float = 0.0) -> Any:
        return simgrid.LinkInRoute(zone.create_link(name, rate).set_latency(latency).seal())

    numbers = range(len(actions))
    hosts = [zone.create_host(f"host {number}", 1.0).seal() for number in numbers]
    uplinks = [[link(f"uplink {number}", uplink_rate)] if uplink_rate else [] for number in numbers]
    exits = [[*uplinks[number], link(f"out {number}", NIC_RATE, transcript["hop"])] for number in numbers]
    entries = [[link(f"in {number}", NIC_RATE), *uplinks[number]] for number in numbers]
    for one, other in itertools.permutations(numbers, 2):
        zone.add_route(hosts[one].netpoint, hosts[other].netpoint, None, None, exits[one] + entries[other], False)
    zone.seal()
    return hosts


def mailbox(host: int, block: int, queue: object) -> Any:
    return simgrid.Mailbox.by_name(f"{queue} of block {block} on host {host}")


def play(host: int, block: int, actions: list[dict[str, Any]], start: float, ends: list[float]) -> None:
    # A put does not wait for its receiver. Neither may a message, so each queue has a receiver from the start.
    for action in actions:
        if "Await" in action:
            mailbox(host, block, action["Await"]).set_receiver(simgrid.Actor.self())
    simgrid.this_actor.sleep_for(start)
    puts = []
    for action in actions:
        match action:
            case {"Await": queue}:
                mailbox(host, block, queue).get()
            case {"Work": time}:
                simgrid.this_actor.sleep_for(time)
            case {"Send": send}:
                puts.append(mailbox(send["host"], block, send["queue"]).put_async(True, round(send["nic"] * NIC_RATE)))
    ends.append(simgrid.Engine.clock)
    # An actor's puts are cancelled when it ends.
    simgrid.this_actor.sleep_for(1e9)


def main() -> None:
    transcript = json.load(sys.stdin)
    engine = simgrid.Engine(["play", "--log=root.threshold:error", *OPTIONS])
    ends: list[float] = []
    for host, (place, blocks) in enumerate(zip(build_hosts(transcript), transcript["actions"], strict=True)):
        for block, actions in enumerate(blocks):
            simgrid.Actor.create(f"block {block}", place, play, host, block, actions, transcript["start"], ends)
    engine.run()
    if len(ends) < sum(map(len, transcript["actions"])):
        sys.exit("some blocks never ended")
    print(max(ends))


main()
