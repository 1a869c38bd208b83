# SPDX-License-Identifier: Apache-2.0
"""Going on after a fault with a new default group, of the survivors and of any replacements."""

import json
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed.constants import default_pg_timeout

import quoit

from . import backend, meeting
from .job import Job, Settings
from .process_group import ProcessGroup

#: Holds what survivors that wait for replacements have to offer: an id, and which ranks are vacant.
OFFER = "quoit/offer"

#: That of a recovery which has ended the old default group, and not yet made the new one.
_unfinished: Job | None = None


def recover(*, size: int | None = None, store: dist.Store | None = None) -> list[int]:
    """Replaces the default process group by one of the ranks that are still there. All of them must call it.

    They keep their order, and are numbered from 0 again. All other groups are destroyed, so whatever holds one, such as
    a `DistributedDataParallel` or a device mesh, must be made again. If a further rank is lost meanwhile, it may raise
    that fault, and can be called again.

    Args:
        size: The ranks to have in all. It waits for the missing ones to call `join_as_replacement`. They come last.
        store: A store that outlives any rank, which replacements need. By default the new rank 0 serves a new one.

    Returns:
        The rank that each survivor had before.
    """
    global _unfinished
    world = dist.group.WORLD
    job = world.job if isinstance(world, ProcessGroup) else _unfinished
    if job is None:
        raise quoit.InvalidArgument('there is no default process group of the backend "quoit" to recover')
    if size is not None and store is None:
        raise quoit.InvalidArgument("a size was given, and no store through which replacements could join")

    job.give_up()
    control = job.control.shrink()
    assert control.lineage
    former_ranks = control.lineage.parent_ranks
    _unfinished = Job(control, job.settings)
    if dist.is_initialized():
        dist.destroy_process_group()
    job.close()
    if store and size is not None and size > control.size:
        _unfinished = Job(_grow(control, size, store, job.settings), job.settings)
        control.close()
    _make_default(_unfinished, store)
    return former_ranks


def join_as_replacement(store: dist.Store, *, timeout: timedelta = default_pg_timeout, **settings: object) -> None:
    """Takes the place of `init_process_group` in a process that replaces a lost one.

    It waits for survivors to call `recover` with a size and this `store`, so it can be called ahead by a spare.
    """
    global _unfinished
    tried: set[str] = set()

    def claim() -> tuple[bytes, int, int] | None:
        offer = json.loads(store.get(OFFER)) if store.check([OFFER]) else None
        if not offer or offer["id"] in tried:
            return None
        tried.add(offer["id"])
        rank = offer["survivors"] + store.add(f"quoit/claims/{offer['name']}", 1) - 1
        return (bytes.fromhex(offer["id"]), rank, offer["size"]) if rank < offer["size"] else None

    id, rank, size = meeting.poll(claim, timeout, "survivors that need a replacement")
    settings = {**backend.timeout_setting(timeout), **settings}
    _unfinished = Job(quoit.Communicator.join(id, rank, size, "cpu", abort_handle=None, **settings), settings)
    _make_default(_unfinished, store)


def _grow(control: quoit.Communicator, size: int, store: dist.Store, settings: Settings) -> quoit.Communicator:
    if control.rank != 0:
        return control.grow(size)
    id = quoit.unique_id(**settings)
    offer = {"id": id.hex(), "name": store.add("quoit/offers", 1), "survivors": control.size, "size": size}
    store.set(OFFER, json.dumps(offer))
    try:
        return control.grow(size, id)
    finally:
        # Deleting it could leave a reader waiting between its two questions.
        store.set(OFFER, json.dumps(None))


def _make_default(job: Job, store: dist.Store | None) -> None:
    """The old store may have gone with the old rank 0, and has the keys of the old groups in any case."""
    global _unfinished
    control, setting = job.control, job.settings.get("timeout")
    timeout = setting if isinstance(setting, timedelta) else default_pg_timeout
    if store:
        number = _from_rank_0(job, store.add("quoit/recoveries", 1) if control.rank == 0 else None)
        store = dist.PrefixStore(f"quoit/recovery/{number}", store)
    elif control.rank == 0:
        address = control._own_address()
        store = server = dist.TCPStore(address, 0, is_master=True, timeout=timeout, wait_for_workers=False)
        _from_rank_0(job, [address, server.port])
    else:
        address, port = _from_rank_0(job, None)
        store = dist.TCPStore(address, port, timeout=timeout, wait_for_workers=False)
    dist.init_process_group(
        backend.NAME, timeout=timeout, world_size=control.size, rank=control.rank, store=store, pg_options=job
    )
    _unfinished = None


def _from_rank_0(job: Job, value: object) -> Any:
    message = bytearray(json.dumps(value).encode().ljust(128))
    try:
        job.control.broadcast(meeting.as_tensor(message), root=0)
    except quoit.Error as error:
        raise job.fail(error, range(job.control.size)) from None
    return json.loads(message)
