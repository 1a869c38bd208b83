# SPDX-License-Identifier: Apache-2.0
"""A communicator's faults, and the ways to end a wait."""

import contextlib
import gc
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from workers import die

import quoit
from quoit._native import _raise_in_thread


def a_death(worker):
    comm, values = worker.join(), worker.full(1)
    comm.all_reduce(values, wait=True)
    if worker.rank == 1:
        worker.wait_for("0", "2")
        die()
    worker.mark(str(worker.rank))
    seen = None
    # On a GPU nothing of quoit's is called after the all-reduce has been queued.
    with pytest.raises(quoit.PeerLost) as caught:
        comm.all_reduce(values)
        seen = values[0].item()
    assert seen is None
    assert (caught.value.rank, caught.value.call) == (1, 2)
    assert caught.value.cause in str(caught.value)
    assert comm.flight_record().issued[-1] == "call 2, all_reduce(4 x f32, sum)"

    with comm.shrink() as survivors:
        assert (survivors.lineage.parent_ranks, survivors.lineage.last_completed_call) == ([0, 2], 1)
        survivors.all_reduce(values.fill_(1))
        assert values.tolist() == [2] * 4


def test_a_death_is_raised_before_a_failed_result_is_seen_and_the_survivors_go_on(workers):
    workers.run(a_death, 3, victims=[1])


def a_mismatch(worker):
    with worker.join() as comm:
        with pytest.raises(quoit.Mismatch) as caught:
            comm.all_reduce(worker.full(1, 4 + worker.rank)).wait()
        assert caught.value.cause == "rank 0 gave all_reduce(4 x f32, sum), rank 1 gave all_reduce(5 x f32, sum)"
        # The stream goes on by itself, and the fault is not raised a second time.
        assert worker.full(1).sum().item() == 4
        with pytest.raises(quoit.Mismatch):
            comm.check()


def test_a_mismatch_names_both_sides(workers):
    workers.run(a_mismatch, 2)


def test_a_fault_from_outside_is_caught_whole_and_keeps_no_frame_alive():
    def train():
        model = numpy.zeros(1)
        models.append(weakref.ref(model))
        with contextlib.suppress(KeyError):
            _raise_in_thread(threading.get_ident(), quoit.PeerLost("gone", 3, 7)._as_class())
            time.sleep(0)

    models, fields = [], None
    gc.disable()
    try:
        train()
    except quoit.PeerLost as error:
        fields = (type(error), error.rank, error.call)
    finally:
        gc.enable()
    assert (fields, models[0]()) == ((quoit.PeerLost, 3, 7), None)


def a_fault_that_another_thread_has_seen(worker):
    comm, values = worker.join(), worker.full(1, 4 + worker.rank)
    with ThreadPoolExecutor() as pool, pytest.raises(quoit.Mismatch):
        pool.submit(int).result()
        pool.submit(comm.all_reduce(values).wait)
        values[0].item()


@pytest.mark.only("cuda")
def test_the_caller_gets_a_fault_that_another_thread_has_seen(workers):
    workers.run(a_fault_that_another_thread_has_seen, 2)


def a_call_behind_a_failed_one(worker):
    comm, values = worker.join(), worker.full(1, 4 + worker.rank)
    pair = comm.split(0 if worker.rank < 2 else None)
    with pytest.raises(quoit.Mismatch if pair else quoit.Revoked):
        if pair:
            pair.all_reduce(values)
        comm.all_reduce(values[:4])
        values[0].item()
    worker.mark(str(worker.rank))
    worker.wait_for("0", "1", "2")


@pytest.mark.only("cuda")
def test_a_failed_result_is_not_passed_on_by_another_communicator(workers):
    workers.run(a_call_behind_a_failed_one, 3)


def interrupted(worker, wait):
    comms = quoit.Communicator.local(["cpu"] * 2)
    waits = {
        "call": lambda: comms[0].all_reduce(numpy.zeros(4)),
        "completion": lambda: comms[0].barrier(wait=False).wait(),
        "split": lambda: comms[0].split(0),
        "join": lambda: quoit.Communicator.join(quoit.unique_id(), 0, 2, "cpu"),
    }
    # The timer's thread needs the interpreter's lock.
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        waits[wait]()


@pytest.mark.parametrize("wait", ["call", "completion", "split", "join"])
def test_ctrl_c_ends_a_wait(workers, wait):
    workers.run(interrupted, 1, wait)


def test_another_thread_aborts_a_call_and_a_start_up():
    first, _second = quoit.Communicator.local(["cpu"] * 2)
    handle = quoit.AbortHandle()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(first.all_reduce, torch.zeros(4))
        start_up = pool.submit(quoit.Communicator.join, quoit.unique_id(), 0, 2, "cpu", abort_handle=handle)
        first.abort()
        handle.abort()
        assert [type(future.exception()) for future in (call, start_up)] == [quoit.Aborted] * 2


def test_a_receive_without_a_timeout_outlasts_it_and_ends_when_the_peer_leaves():
    worker, client = quoit.Communicator.local(["cpu"] * 2, timeout=0.05)
    arrival = worker.recv(numpy.zeros(4), 1, without_timeout=True, wait=False)
    assert not arrival.wait(0.5)
    client.close()
    with pytest.raises(quoit.PeerLost):
        arrival.wait()


def test_a_job_grows():
    [comm], id = quoit.Communicator.local(["cpu"]), quoit.unique_id()
    with ThreadPoolExecutor() as pool:
        joining = pool.submit(quoit.Communicator.join, id, 1, 2, "cpu")
        grown, values = comm.grow(2, id), numpy.ones(4)
        joining.result().all_reduce(numpy.ones(4), wait=False)
        grown.all_reduce(values)
        assert values.tolist() == [2] * 4
