# SPDX-License-Identifier: Apache-2.0
"""The operations of torch.distributed."""

import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

import quoit


def collectives(worker, is_async):
    worker.init(device_id=worker.device if worker.device.type == "cuda" and is_async else None)
    rank = worker.rank
    assert (dist.get_backend(), dist.get_rank(), dist.get_world_size()) == ("quoit", rank, 3)

    def make(values, dtype=torch.float32):
        return torch.tensor(values, dtype=dtype, device=worker.device)

    def run(function, *arguments, **options):
        work = function(*arguments, **options, async_op=is_async)
        assert not is_async or work.wait()

    ops = {ReduceOp.SUM: 9, ReduceOp.PRODUCT: 24, ReduceOp.MIN: 2, ReduceOp.MAX: 4, ReduceOp.AVG: 3}
    for op, expected in [*ops.items(), (dist._make_nccl_premul_sum(0.5), 4.5)]:
        run(dist.all_reduce, values := make([rank + 2], torch.bfloat16), op)
        assert values.tolist() == [expected]
    for op, expected in {ReduceOp.SUM: [True, True, False], ReduceOp.BAND: [False, True, False]}.items():
        run(dist.all_reduce, values := make([rank == 0, True, False], torch.bool), op)
        assert values.view(torch.uint8).tolist() == expected
    # The ranks' layouts differ.
    values = make([[1, 2], [3, 4]]) if rank else make([[1, 3], [2, 4]]).T
    run(dist.all_reduce, values.requires_grad_())
    assert values.tolist() == [[3, 6], [9, 12]]
    run(dist.all_reduce, values := torch.ones(2))
    assert values.tolist() == [3, 3]

    run(dist.reduce, values := make([rank + 1]), 1)
    assert values.tolist() == [[1], [6], [3]][rank]
    run(dist.broadcast, values := make([rank], torch.int16), 2)
    assert values.tolist() == [2]
    run(dist.all_gather, parts := [make([9] * count) for count in range(3)], make([rank] * rank))
    assert [part.tolist() for part in parts] == [[], [1], [2, 2]]
    run(dist.all_gather_into_tensor, whole := make([[9, 9]] * 3), make([[rank, -rank]]))
    assert whole.tolist() == [[0, 0], [1, -1], [2, -2]]
    run(dist.reduce_scatter, part := make([9]), [make([rank * 10**peer]) for peer in range(3)])
    assert part.tolist() == [3 * 10**rank]
    run(dist.reduce_scatter_tensor, part, make([rank, 2 * rank, 3 * rank]), ReduceOp.AVG)
    assert part.tolist() == [rank + 1]
    parts = [make([[False]], torch.bool) for _ in range(3)]
    run(dist.gather, make([[rank != 1]], torch.bool), parts if rank == 2 else None, 2)
    assert rank != 2 or [part.item() for part in parts] == [True, False, True]
    run(dist.scatter, part, [make([5 + peer]) for peer in range(3)] if rank == 1 else None, 1)
    assert part.tolist() == [5 + rank]

    run(dist.all_to_all_single, whole := make([9] * 3), make([10 * rank + peer for peer in range(3)]))
    assert whole.tolist() == [rank, 10 + rank, 20 + rank]
    run(dist.all_to_all_single, whole := make([[9, 9]] * 9)[: 3 * rank], make([[rank, 7]] * 3), [rank] * 3, [0, 1, 2])
    assert whole.tolist() == [[peer, 7] for peer in range(3) for _ in range(rank)]
    run(dist.all_to_all, parts := [make([9] * rank) for _ in range(3)], [make([rank] * peer) for peer in range(3)])
    assert [part.tolist() for part in parts] == [[peer] * rank for peer in range(3)]
    run(dist.barrier)

    dist.all_gather_object(objects := [None] * 3, {"rank": rank})
    assert objects == [{"rank": peer} for peer in range(3)]
    future = dist.all_reduce(make([1]), async_op=True).get_future().then(lambda done: done.value()[0] * 2)
    assert future.wait().tolist() == [6]
    assert functional.all_reduce(make([1]), "sum", dist.group.WORLD).tolist() == [3]
    assert functional.all_gather_tensor(make([rank]), 0, dist.group.WORLD).tolist() == [0, 1, 2]
    dist.all_reduce(values := functional.all_reduce(make([1]), "sum", dist.group.WORLD))
    assert values.tolist() == [9]
    with dist._coalescing_manager(device=worker.device, async_ops=True) as batch:
        dist.all_reduce(first := make([1]))
        dist.all_reduce(second := make([2]))
    batch.wait()
    assert (first.tolist(), second.tolist()) == ([3], [6])

    for message, call in {
        "no BXOR": lambda: dist.all_reduce(make([1], torch.int32), ReduceOp.BXOR),
        "must have 3": lambda: dist.all_gather_into_tensor(make([1, 2]), make([1])),
        "cannot be split": lambda: dist.all_to_all_single(make([1]), make([1]), [1, 1, 1], [1, 1, 1]),
        "on meta": lambda: dist.all_reduce(torch.zeros(1, device="meta")),
        "needs its source": lambda: dist.recv(make([1])),
    }.items():
        with pytest.raises(quoit.InvalidArgument, match=message):
            call()
    dist.barrier()
    assert "barrier" in dist.group.WORLD.communicator(worker.device).flight_record().issued[-1]
    dist.destroy_process_group()


@pytest.mark.parametrize("is_async", [False, True])
def test_collectives(workers, is_async):
    workers.run(collectives, 3, is_async)


def messages_and_groups(worker):
    worker.init()
    rank, values = worker.rank, worker.full(worker.rank)
    # Rank 1 takes no part, and has made no call on the device.
    if rank != 1:
        dist.send(values, 0) if rank == 2 else dist.recv(values, 2)
        assert values.tolist() == [2] * 4
        worker.mark(str(rank))
    worker.wait_for("0", "2")

    # Too long to be buffered, so the batch must run as one.
    outgoing, incoming = worker.full(rank, 2**20), worker.full(9, 2**20)
    ring = [dist.P2POp(dist.isend, outgoing, (rank + 1) % 3), dist.P2POp(dist.irecv, incoming, (rank - 1) % 3)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert incoming.unique().tolist() == [(rank - 1) % 3]

    for members in [[0, 2], [1, 2]]:
        group = dist.new_group(members)
        if rank in members:
            dist.all_reduce(values := worker.full(rank), group=group)
            assert values.tolist() == [sum(members)] * 4
            dist.destroy_process_group(group)
    dist.all_reduce(values := torch.ones(1), group=dist.new_group(backend="gloo"))
    assert values.item() == 3
    dist.destroy_process_group()

    store = dist.FileStore(str(worker.folder / "store"))
    for backend in ["quoit", "quoit", "gloo"]:
        dist.init_process_group(backend, store=store, rank=rank, world_size=3)
        group = dist.new_group([1, 2], backend="quoit", pg_options={"rank_order": True})
        if rank:
            dist.all_reduce(values := worker.full(1), group=group)
            assert values.tolist() == [2] * 4
        dist.barrier()
        dist.destroy_process_group()


def test_messages_subgroups_and_starting_again(workers):
    workers.run(messages_and_groups, 3)


def streams_and_graphs(worker):
    worker.init()
    values = worker.full(0)
    dist.all_reduce(values)
    for is_async in [False, True]:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            # A call that did not wait for this stream would be early, and rank 1 would read early if it did not wait.
            torch.cuda._sleep(200_000_000 if worker.rank == 0 else 0)
            work = dist.all_reduce(values.fill_(1), async_op=is_async)
            assert not is_async or work.wait()
            assert values.tolist() == [2] * 4

    # The allocator must not hand out the memory of a call that was never waited for.
    result = worker.full(0, 8)
    torch.cuda._sleep(200_000_000 if worker.rank == 0 else 0)
    address = (temporary := worker.full(1)).data_ptr()
    dist.all_gather_into_tensor(result, temporary, async_op=True)
    del temporary
    dist.all_reduce(result, async_op=True)
    assert worker.rank == 1 or worker.full(5).data_ptr() != address
    torch.cuda.synchronize()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(values.add_(1))
        dist.all_reduce(values, async_op=True).wait()
    values.zero_()
    graph.replay()
    graph.replay()
    assert values.tolist() == [20] * 4
    dist.destroy_process_group()


@pytest.mark.only("cuda")
def test_streams_and_graphs(workers):
    workers.run(streams_and_graphs, 2)


def test_torchrun_runs_a_program_that_never_destroys_its_group(device, tmp_path):
    program = tmp_path / "program.py"
    program.write_text(f"""
import torch, torch.distributed as dist
if torch.__version__ < "2.14":
    import quoit.torch
dist.init_process_group("quoit")
values = torch.ones(2, device="{device}")
dist.all_reduce(values)
print(values.tolist())
dist.all_reduce(values, async_op=True)
""")
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    outcome = subprocess.run([*command, "--nproc-per-node=2", program], capture_output=True, text=True, timeout=200)
    assert (outcome.returncode, outcome.stdout.count("[2.0, 2.0]")) == (0, 2), outcome.stderr
    assert "quoit:" not in outcome.stderr
