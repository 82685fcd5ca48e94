"""What happens outside the script's main thread never passes for healthy."""

import pytest

import jitviz
from jitviz.analysis.gaps import all_gaps

LAYER = """\
import concurrent.futures, multiprocessing, threading, torch
layer = torch.jit.script(torch.nn.Linear(2, 2))
def serve(width):
    layer(torch.ones(width))
"""


def replayed(script, ending, **options):
    return jitviz.replay(script(LAYER + ending), **options)


@pytest.mark.parametrize(
    "ending",
    [
        "threading.Thread(target=serve, args=[3]).start()",
        "concurrent.futures.ThreadPoolExecutor().submit(serve, 3)",
    ],
)
def test_a_call_that_raises_in_a_thread_is_an_error(ending, script):
    investigation = replayed(script, ending)
    (finding,), (run,) = investigation.findings, investigation.runs
    assert (finding.rule, finding.severity) == ("exception", "error")
    assert (finding.location, finding.calls) == ("script.py:4", (("Linear.forward", 1),))
    assert (run.outcome, len(run.calls)) == ("raised", 1)
    assert "In the thread" in str(investigation) and "was caught" not in str(investigation)


def test_a_threads_error_is_found_on_a_python_without_the_hook(script, python_with):
    failing = script("""
        import threading, torch
        @torch.jit.script
        def product(x):
            return x.mm(x)
        threading.Thread(target=product, args=[torch.ones(3)]).start()
    """)
    investigation = jitviz.replay(failing, python=python_with("1.1.0"))
    assert [each.rule for each in investigation.findings] == ["exception"]


def test_a_threads_error_is_named_beside_the_hang_that_it_causes(script):
    waits = "threading.Thread(target=lambda: missing).start()\nthreading.Event().wait()"
    investigation = replayed(script, waits, timeout=2)
    assert {each.rule: each.location for each in investigation.findings} == {
        "hang": "script.py:6",
        "exception": "script.py:5",
    }


def test_errors_that_the_script_handles_or_that_are_a_librarys_own_are_none(script):
    handled = """
def careful():
    try:
        serve(3)
    except RuntimeError:
        raise SystemExit
threading.Thread(target=careful).start()
try:
    concurrent.futures.ThreadPoolExecutor().submit(serve, 3).result()
except RuntimeError:
    pass
assert concurrent.futures.ThreadPoolExecutor().submit(serve, 3).exception()
import json
threading.Thread(target=json.loads, args=["{"]).start()
"""
    investigation = replayed(script, handled, repeat=0)
    assert (investigation.runs[0].outcome, investigation.findings) == ("finished", ())
    assert "3 calls of Linear.forward raised, and the script caught" in str(investigation)


def test_many_errors_that_were_handled_do_not_hide_one_that_was_not(script):
    many = """
def careful():
    try:
        serve(3)
    except RuntimeError:
        pass
pool = concurrent.futures.ThreadPoolExecutor(1)
for _ in range(20):
    pool.submit(careful)
pool.submit(serve, 3)
"""
    assert [each.calls for each in replayed(script, many).findings] == [(("Linear.forward", 21),)]


def in_a_child(start, width, own_calls=0):
    return f"""
if __name__ == "__main__":
    for _ in range({own_calls}):
        serve(2)
    child = multiprocessing.get_context({start!r}).Process(target=serve, args=[{width}])
    child.start()
    child.join()
"""


@pytest.mark.parametrize(
    ("start", "words"), [("fork", "called a compiled model"), ("spawn", "imported torch")]
)
def test_calls_in_a_child_process_are_said_to_be_unseen(start, words, script):
    investigation = replayed(script, in_a_child(start, 2))
    (gap,) = all_gaps(investigation._record)
    assert gap.startswith(f"A child process {words}")
    assert "was called" not in str(investigation) and "No findings" not in str(investigation)


def test_beside_the_scripts_own_calls_only_a_childs_error_is_a_gap(script):
    healthy, failing = (replayed(script, in_a_child("fork", n, own_calls=30)) for n in (2, 3))
    assert all_gaps(healthy._record) == [] and "A child process called" in str(healthy)
    assert "child process raised RuntimeError" in all_gaps(failing._record)[0]


def test_first_calls_that_end_together_are_all_recorded(script):
    together = """
start = threading.Barrier(16)
for _ in range(16):
    threading.Thread(target=lambda: (start.wait(), serve(2))).start()
"""
    (run,) = replayed(script, together, repeat=0).runs
    assert len(run.calls) == 16 and all(call.memory for call in run.calls)


@pytest.mark.extended
@pytest.mark.new_processes
@pytest.mark.parametrize(("work", "is_named"), [("torch.rand(900, 900).exp()", 1), ("0", 0)])
def test_a_deadlocked_fork_is_named_and_an_idle_one_is_not(script, work, is_named):
    path = script(f"""
        import multiprocessing, time
        import torch
        torch.set_num_threads(2)
        def work():
            return {work}
        torch.rand(900, 900).exp()
        pool = multiprocessing.get_context("fork").Pool(2)
        pool.apply(work)
        time.sleep(60)
    """)
    (hang,) = jitviz.replay(path, timeout=4).findings
    assert ("forked child process is deadlocked at script.py:5" in hang.message) == is_named
    assert hang.location == ("script.py:7" if is_named else "script.py:9")
