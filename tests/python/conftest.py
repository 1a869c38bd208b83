# SPDX-License-Identifier: Apache-2.0
import os

import pytest
from workers import Workers

os.environ.update(QUOIT_INTERFACE="lo", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], default="cpu", help="where the tensors are")


def pytest_configure(config):
    config.addinivalue_line("markers", "only(device): runs only with that --device")


def pytest_collection_modifyitems(config, items):
    def applies(item):
        return all(mark.args[0] == config.getoption("--device") for mark in item.iter_markers("only"))

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


@pytest.fixture
def device(request):
    return request.config.getoption("--device")


@pytest.fixture
def workers(device, tmp_path):
    with Workers(device, tmp_path) as workers:
        yield workers
