"""A server answers only this machine until the network is asked for. Each is the test's own."""

import fcntl
import socket

import pytest

from tests.helpers import start, wait_for_rows
from tests.train.test_trainer import small_agent
from tfa_ext import replay
from tfa_ext.train import Trainer, UpdateSchedule

reverb = pytest.importorskip("reverb")
ADDRESS_OF_INTERFACE = 0x8915


@pytest.fixture
def outside():
    """An address of this machine that is not on the loopback device."""
    with socket.socket() as handle:
        for name in {name for _, name in socket.if_nameindex()} - {"lo"}:
            try:
                found = fcntl.ioctl(handle, ADDRESS_OF_INTERFACE, name.encode().ljust(256, b"\0"))
                return socket.inet_ntoa(found[20:24])
            except OSError:
                continue
    pytest.skip("This machine has no other address.")


def answers(host, port):
    with socket.socket() as handle:
        handle.settimeout(5)
        return handle.connect_ex((host, port)) == 0


def free_port():
    with socket.socket() as handle:
        handle.bind(("127.0.0.1", 0))
        return handle.getsockname()[1]


@pytest.mark.parametrize("allow_network", [False, True])
def test_a_server_from_python(allow_network, outside):
    server = replay.start_server([reverb.Table.queue("rows", 9)], allow_network=allow_network)
    try:
        assert list(reverb.Client(f"localhost:{server.port}").server_info(5)) == ["rows"]
        assert answers(outside, server.port) == allow_network
    finally:
        server.stop()


def test_the_server_of_a_trainer(outside, tmp_path):
    port, seen = free_port(), set()

    def schedule(agent):
        return UpdateSchedule(agent, batch_size=20, store=replay.ReverbStore(port=port))

    def look(row):
        seen.add((answers("127.0.0.1", port), answers(outside, port)))

    options = {"steps": 40, "progress": False, "callbacks": [look], "eval_interval": 0}
    Trainer(tmp_path, "CartPole-v1", small_agent, schedule, **options).run()
    assert seen == {(True, False)}


@pytest.mark.slow
@pytest.mark.parametrize("more", ["--gin_file=reverb", "--actors=1"])
def test_the_server_of_the_command(more, outside, tmp_path):
    port = free_port()
    flags = ("--gin_file=dqn", more, "--env=CartPole-v1", f"--gin_param=ReverbStore.port={port}")
    process = start("-m", "tfa_ext", "train", *flags, "--root_dir", tmp_path)
    try:
        wait_for_rows(process, tmp_path, 1)
        assert answers("127.0.0.1", port) and not answers(outside, port)
    finally:
        process.terminate()
        process.communicate()
