# SPDX-License-Identifier: Apache-2.0
"""Every call of a communicator, on each library's arrays."""

import gc
import os
import weakref

import numpy
import pytest
import torch

import quoit


def maker(library, device):
    """A function from a list and a type's name to an array, and one back to a list."""
    if library == "torch":
        return lambda values, dtype="float32": torch.tensor(values, dtype=getattr(torch, dtype), device=device)
    module = numpy if device.type == "cpu" else __import__("cupy")
    return lambda values, dtype="float32": module.array(values, dtype=dtype)


def every_call(worker, library):
    make, rank = maker(library, worker.device), worker.rank
    with worker.join() as comm:
        assert (comm.rank, comm.size, comm.device) == (rank, 3, str(worker.device))
        for op, expected in {"sum": 9, "prod": 24, "min": 2, "max": 4, "avg": 3}.items():
            values, result = make([[rank + 2] * 2]), make([0, 0])
            comm.all_reduce(values, result, op=op)
            assert (values.tolist(), result.tolist()) == ([[rank + 2] * 2], [expected] * 2)
        comm.all_reduce(values := make([rank + 1j], "complex64"))
        assert values.tolist() == [3 + 3j]
        comm.all_reduce(values := make(rank, "int64"))
        assert values.tolist() == 3
        comm.all_reduce(make([]))

        comm.reduce(values := make([rank + 1]), root=1)
        assert values.tolist() == [[1], [6], [3]][rank]
        for dtype, value in {"int16": -rank, "bool": rank == 2, "complex128": rank * 1j, "float16": rank}.items():
            comm.broadcast(values := make([value] * 3, dtype), root=2)
            assert values.tolist() == [{"int16": -2, "bool": True, "complex128": 2j, "float16": 2}[dtype]] * 3

        whole = make([[rank, -rank]] * 3, "int16")
        comm.all_gather(whole[rank], whole)
        assert whole.tolist() == [[0, 0], [1, -1], [2, -2]]
        comm.all_gather_v(make([rank] * rank), parts := [make([9] * count) for count in range(3)])
        assert [part.tolist() for part in parts] == [[], [1], [2, 2]]
        comm.reduce_scatter(make([rank, 10 * rank, 100 * rank]), part := make([0]))
        assert part.tolist() == [3 * 10**rank]
        comm.reduce_scatter_v([make([rank] * count) for count in range(3)], part := make([9] * rank), op="max")
        assert part.tolist() == [2] * rank

        comm.gather(make([rank]), whole := make([9] * 3) if rank == 1 else None, root=1)
        assert rank != 1 or whole.tolist() == [0, 1, 2]
        comm.scatter(make([5, 6, 7]) if rank == 0 else None, part := make([0]), root=0)
        assert part.tolist() == [5 + rank]
        comm.all_to_all(values := make([10 * rank + peer for peer in range(3)]))
        assert values.tolist() == [rank, 10 + rank, 20 + rank]

        # Rank r gets r elements from each.
        expected = [peer for peer in range(3) for _ in range(rank)]
        values, result = make([rank] * 3, "int16"), make([9] * 3 * rank, "int16")
        comm.all_to_all_v(values, result, sends=[0, 1, 2], receives=[rank] * 3)
        assert result.tolist() == expected
        routing = make([[0, 1, 2], [0, 0, 1], [rank] * 3, [0, rank, 2 * rank]], "int64")
        comm.all_to_all_v(make([rank] * 3), result := make([9] * 3 * rank), routing=routing)
        assert result.tolist() == expected

        # Too long to be buffered, so only a group can do it.
        outgoing, incoming = make([rank] * 600_000), make([9] * 600_000)
        with quoit.Group() as group:
            group.on(comm).send(outgoing, (rank + 1) % 3)
            group.on(comm).recv(incoming, (rank - 1) % 3)
        assert set(incoming.tolist()) == {(rank - 1) % 3}
        assert comm.barrier().done()

        record = comm.flight_record()
        assert record.collectives == comm.last_completed_call == 23
        assert record.issued[-1] == "call 23, barrier()" in str(record)

        with comm.split(rank % 2, key=-rank) as half:
            assert half.lineage.parent_ranks == [[2, 0], [1]][rank % 2]
        comm.suspend()
        with pytest.raises(quoit.Error, match="suspended"):
            comm.barrier()
        comm.resume()
        comm.barrier()


@pytest.mark.parametrize("library", ["torch", "numpy-or-cupy"])
def test_every_call(workers, library):
    workers.run(every_call, 3, library)


def from_the_environment(worker):
    os.environ.update(RANK=str(worker.rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(worker.port))
    with quoit.Communicator.from_env(device=worker.device, secret=worker.id.hex()) as comm:
        comm.all_reduce(values := worker.full(1))
        assert (comm.rank, values.tolist()) == (worker.rank, [2] * 4)


def test_ranks_join_by_the_launchers_variables(workers):
    workers.run(from_the_environment, 2)


def narrow_floats(worker):
    with worker.join() as comm:
        for dtype in [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2]:
            values = torch.nn.Parameter(worker.full(worker.rank + 1.0).to(dtype))
            comm.all_reduce(values)
            assert values.float().tolist() == [3] * 4


def test_narrow_floats_and_parameters_are_reduced(workers):
    workers.run(narrow_floats, 2)


def test_one_thread_drives_several_ranks_and_arrays_live_until_their_calls_end():
    first, second = quoit.Communicator.local(["cpu", torch.device("cpu")])
    values, result = numpy.ones(4), numpy.zeros(4)
    is_alive = weakref.ref(values)
    completion = first.all_reduce(values, result, wait=False)
    del values
    gc.collect()
    assert is_alive() is not None
    assert not completion.done()
    assert not completion.wait(0.01)

    second.all_reduce(numpy.ones(4))
    assert completion.wait()
    assert result.tolist() == [2] * 4
    assert is_alive() is None


def streams_and_graphs(worker):
    import cupy

    with worker.join() as comm:
        # The stream is busy, so a call on any other would read the values before they are filled in.
        values, stream = worker.full(0), torch.cuda.Stream()
        for explicit in [False, True]:
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                torch.cuda._sleep(100_000_000)
                values.fill_(1)
            with torch.cuda.stream(None if explicit else stream):
                comm.all_reduce(values, stream=stream if explicit else None)
            with torch.cuda.stream(stream):
                assert values.tolist() == [2] * 4

        with cupy.cuda.ExternalStream(stream.cuda_stream), torch.cuda.stream(stream):
            array = cupy.zeros(4)
            array.fill(0)
            torch.cuda._sleep(100_000_000)
            array.fill(1)
            comm.all_reduce(array)
            assert array.tolist() == [2] * 4

            class Bare:
                __cuda_array_interface__ = array.__cuda_array_interface__

            comm.all_reduce(Bare())
            assert array.tolist() == [4] * 4
            Bare.__cuda_array_interface__["stream"] = None
            with pytest.raises(quoit.InvalidArgument, match="does not tell its stream"):
                comm.all_reduce(Bare())

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            comm.all_reduce(values.add_(1))
        values.zero_()
        for _ in range(3):
            graph.replay()
        assert values.tolist() == [14] * 4

        with pytest.raises(quoit.InvalidArgument, match="is on cpu, and the communicator on cuda:0"):
            comm.all_reduce(numpy.zeros(4))


@pytest.mark.only("cuda")
def test_calls_follow_the_current_stream_and_are_captured(workers):
    workers.run(streams_and_graphs, 2)
