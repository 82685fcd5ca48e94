"""A rerun reaches no server and no other process, and its own workers keep working."""

import subprocess
import sys

import pytest

import jitviz
from tests.support.files import counting_server

pytestmark = pytest.mark.usefixtures("mechanism", "work")

FAULT = """
@torch.jit.script
def rescale(x, factor):
    return x * factor

print(rescale(torch.ones(3), 0.5))
"""
ASKS = """
import contextlib, os, subprocess, sys, urllib.request, torch
def ask(path):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{sys.argv[1]}{path}"
    ).read()
"""


def words_of(investigation):
    return " ".join(str(investigation).split())


def test_a_script_that_can_do_without_its_server_is_fixed_and_tells_it_once(script):
    source = f"""{ASKS}
with contextlib.suppress(OSError):
    ask("/start")
child = "import sys, http.client as h; h.HTTPConnection(sys.argv[1]).request('GET', '/child')"
subprocess.run([sys.executable, "-S", "-c", child, sys.argv[1]], stderr=subprocess.DEVNULL)
{FAULT}
with contextlib.suppress(OSError):
    ask("/publish")
"""
    with counting_server() as (address, requests):
        found = jitviz.fix(script(source), argv=[address])
    assert "factor: float" in found.patch
    assert sorted(requests) == ["/child", "/start"]


@pytest.mark.parametrize("is_allowed", [False, True])
def test_a_script_that_needs_its_server_is_told_of_the_flag(is_allowed, script):
    with counting_server() as (address, requests):
        path = script(f"{ASKS}\nask('/start')\n{FAULT}")
        found = jitviz.fix(path, argv=[address], allow_network=is_allowed)
    assert (bool(found.patch), len(requests) > 1) == (is_allowed, is_allowed)
    assert ("--allow-network" in words_of(found)) != is_allowed


@pytest.mark.parametrize("max_calls", [None, 3])
def test_what_the_first_run_downloaded_is_there_for_the_reruns(max_calls, script):
    source = f"""{ASKS}
if not os.path.exists("data/train.txt"):
    content = ask("/data")
    os.makedirs("data")
    open("data/train.txt", "wb").write(content)
model = torch.jit.script(torch.nn.ReLU())
for _ in range(5):
    model(torch.ones(len(open("data/train.txt").read())))
"""
    with counting_server() as (address, requests):
        found = jitviz.diagnose(script(source), argv=[address], max_calls=max_calls)
    assert requests == ["/data"]
    assert {each.verdict for run in found.runs for each in run.comparisons} == {"equal"}, found


def test_added_calls_use_no_connection_that_the_script_left_open(script):
    source = """
        import http.client, sys, torch
        connection = http.client.HTTPConnection(sys.argv[1])

        @torch.jit.ignore
        def report() -> None:
            try:
                connection.request("GET", "/step")
                connection.getresponse().read()
            except OSError:
                connection.close()

        @torch.jit.script
        def step(x):
            report()
            return x

        step(torch.ones(1))
    """
    with counting_server() as (address, requests):
        run = jitviz.replay(script(source), argv=[address], repeat=4).runs[0]
    assert (len(run.calls), requests) == (5, ["/step"])


def test_a_rerun_signals_no_other_process(script):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        source = f"""import contextlib, os, torch
{FAULT}
os.system("kill {other.pid}")
with contextlib.suppress(OSError):
    os.kill({other.pid}, 15)
"""
        assert jitviz.fix(script(source)).patch
        assert other.poll() is None
        other.communicate(b"\n")


OWN_WORKERS = """
import multiprocessing, socket, sys, torch

@torch.jit.script
def rescale(x, factor):
    return x * factor

def work(port):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"%d" % rescale(torch.ones(4), 0.5).sum())

if __name__ == "__main__":
    rescale(torch.ones(3), 0.5)
    with socket.create_server(("127.0.0.1", 0)) as server:
        context = multiprocessing.get_context(sys.argv[1])
        child = context.Process(target=work, args=[server.getsockname()[1]])
        child.start()
        child.join()
        assert child.exitcode == 0 and server.accept()[0].recv(9) == b"2"
"""


@pytest.mark.parametrize(
    "method",
    ["fork", *(pytest.param(m, marks=pytest.mark.extended) for m in ("spawn", "forkserver"))],
)
def test_the_scripts_own_workers_get_the_patch_and_reach_its_socket(method, script):
    found = jitviz.diagnose(script(OWN_WORKERS), argv=[method])
    assert found.remedies[0].verdict == "cure", str(found)
