import threading
import time


def until(condition, patience=60):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def no_run_is_winding_up():
    """A run's threads clear up after its result has been handed over."""
    return not any(each.name.startswith("jitviz") for each in threading.enumerate())
