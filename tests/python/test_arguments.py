# SPDX-License-Identifier: Apache-2.0
"""Bad arguments get errors that name the cause, and harm nothing."""

import pickle
from datetime import timedelta

import numpy
import pytest
import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor

import quoit


def zeros(count=4, dtype="float32"):
    return numpy.zeros(count, dtype)


def read_only():
    array = zeros()
    array.setflags(write=False)
    return array


class OnNoGpu:
    __cuda_array_interface__ = {"typestr": "<f4", "shape": (4,), "data": (4096, False), "version": 3}


class OnAnotherDevice:
    """Its library refuses to export it."""

    def __dlpack_device__(self):
        return 4, 0

    def __dlpack__(self, **_):
        raise BufferError("it is on OpenCL")


REFUSALS = {
    "is a list, which has neither DLPack nor": lambda comm: comm.all_reduce([1.0]),
    r"not contiguous: it has shape \[2\] and strides \[2\]": lambda comm: comm.all_reduce(zeros()[::2]),
    r"shape \[3, 2\] and strides \[1, 3\]": lambda comm: comm.all_reduce(torch.zeros(2, 3).T),
    "the array is read-only": lambda comm: comm.all_reduce(read_only()),
    "the output is of float64, and the input of float32": lambda comm: comm.all_reduce(zeros(), zeros(4, "float64")),
    "the output has 5 elements, and must have 4": lambda comm: comm.all_reduce(zeros(), zeros(5)),
    "the output has 4 elements, and must have 8": lambda comm: comm.all_gather(zeros(), zeros()),
    "the input has 4 elements, and must have 8": lambda comm: comm.reduce_scatter(zeros(), zeros()),
    "there are 1 outputs, and 2 ranks": lambda comm: comm.all_gather_v(zeros(), [zeros()]),
    "this rank's input has 3 elements": lambda comm: comm.reduce_scatter_v([zeros(3), zeros()], zeros()),
    "3 elements make no 2 equal parts": lambda comm: comm.all_to_all(zeros(3)),
    "give both": lambda comm: comm.all_to_all_v(zeros(), zeros(), sends=[2, 2]),
    "a count is -1": lambda comm: comm.all_to_all_v(zeros(), zeros(), sends=[-1, 2], receives=[2, 2]),
    "the routing is of int32": lambda comm: comm.all_to_all_v(zeros(), zeros(), routing=zeros(8, "int32")),
    "the routing has 4 elements": lambda comm: comm.all_to_all_v(zeros(), zeros(), routing=zeros(4, "int64")),
    "the root needs an output": lambda comm: comm.gather(zeros(), root=0),
    "the root is -1": lambda comm: comm.broadcast(zeros(), root=-1),
    "rank 2, is not one of 2 ranks": lambda comm: comm.broadcast(zeros(), root=2),
    "quoit has no sum of int16": lambda comm: comm.all_reduce(zeros(4, "int16")),
    "quoit has no max of complex64": lambda comm: comm.all_reduce(zeros(4, "complex64"), op="max"),
    "median": lambda comm: comm.all_reduce(zeros(), op="median"),
    "a stream was given": lambda comm: comm.all_reduce(zeros(), stream=0),
    "conjugate": lambda comm: comm.all_reduce(torch.zeros(4, dtype=torch.complex64).conj()),
    "the array cannot be used": lambda comm: comm.all_reduce(torch.zeros(4).to_sparse()),
    "it wraps other tensors": lambda comm: comm.all_reduce(AsyncCollectiveTensor(torch.zeros(9999)[9000:])),
    "cannot be used: it is on OpenCL": lambda comm: comm.all_reduce(OnAnotherDevice()),
    "is on no GPU that the driver knows of": lambda comm: comm.all_reduce(OnNoGpu()),
    "a call in a group cannot wait": lambda comm: quoit.Group().on(comm).all_reduce(zeros(), wait=True),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_bad_argument_is_named_and_harms_nothing(message):
    first, second = quoit.Communicator.local(["cpu"] * 2)
    with pytest.raises(quoit.InvalidArgument, match=message):
        REFUSALS[message](first)
    result = zeros()
    first.all_reduce(read_only(), result, wait=False)
    second.all_reduce(numpy.ones(4, "float32"))
    first.synchronize()
    assert result.tolist() == [1] * 4


@pytest.mark.parametrize("abandons_a_group", [False, True])
def test_a_rank_that_waits_for_a_refused_call_learns_why(abandons_a_group):
    first, second = quoit.Communicator.local(["cpu"] * 2)
    if abandons_a_group:
        with pytest.raises(KeyError), quoit.Group() as group:
            group.on(first).all_reduce(zeros())
            raise KeyError
    else:
        with pytest.raises(ValueError):
            first.all_reduce(zeros()[::2])
    with pytest.raises(quoit.Refused, match="group" if abandons_a_group else "not contiguous") as caught:
        second.all_reduce(zeros())
    assert caught.value.rank == 0


@pytest.mark.parametrize("timeout", [0.05, "50 ms", timedelta(milliseconds=50)])
def test_settings_win_over_variables(timeout, monkeypatch):
    monkeypatch.setenv("QUOIT_TIMEOUT", "off")
    first, _second = quoit.Communicator.local(["cpu"] * 2, timeout=timeout, direct=False, trace=None)
    with pytest.raises(quoit.Timeout, match="after 50ms") as caught:
        first.barrier()
    for error in [caught.value, pickle.loads(pickle.dumps(caught.value))]:
        assert (type(error), error.rank, error.ranks, error.call) == (quoit.Timeout, 1, (1,), 1)


@pytest.mark.parametrize(
    ("devices", "settings", "message"),
    [
        (["cpu"], {"time_out": 1}, "QUOIT_TIME_OUT is not one of quoit's settings"),
        (["cpu"], {"timeout": "soon"}, "invalid QUOIT_TIMEOUT"),
        (["cpu"], {"timeout": -1.5}, "invalid QUOIT_TIMEOUT"),
        (["tpu"], {}, "tpu"),
        ([], {}, "rank"),
    ],
)
def test_a_bad_setting_or_device_is_named(devices, settings, message):
    with pytest.raises(quoit.InvalidArgument, match=message):
        quoit.Communicator.local(devices, **settings)


def test_what_has_ended_takes_no_calls():
    [comm], group = quoit.Communicator.local(["cpu"]), quoit.Group()
    assert group.end().done()
    with pytest.raises(quoit.InvalidArgument, match="the group has ended"):
        group.on(comm).barrier()
    comm.close()
    comm.close()
    comm.abort()
    with pytest.raises(quoit.InvalidArgument, match="the communicator is closed"):
        comm.barrier()
