import pytest

from jitviz.record.bundle import Bundle
from jitviz.record.format.anonymous import anonymous
from jitviz.record.patch import FilePatch, Patch
from jitviz.record.value_summary import ValueSummary
from tests.support import made_up


@pytest.mark.parametrize(
    ("said", "sent"),
    [
        ('File "/data/me/work/a.py", line 3', 'File "a.py", line 3'),
        ("in /data/me, and /data/me/notes.txt.", "in ~, and ~/notes.txt."),
        ("file:///data/me/x /data/me.", "file://~/x ~."),
        ("/data/me/env/lib/site-packages/torch/a.py(3)", "…/site-packages/torch/a.py(3)"),
        ("/home/bob/m.py /Users/eve/m.py", "~/m.py ~/m.py"),
        (r"C:\Users\bob\m.py 'C:\\Users\\bob\\m.py'", r"~\m.py '~\\m.py'"),
        ("/data/meter /x/data/me https://a.b/home/c", "/data/meter /x/data/me https://a.b/home/c"),
    ],
)
def test_folders_are_left_out(said, sent, monkeypatch):
    monkeypatch.setenv("HOME", "/data/me")
    record = made_up.record(made_up.run(0.1, output=said, notes=(said,)))
    (run,) = anonymous(Bundle(record), ["/data/me/work", "/"], with_numbers=False).record.runs
    assert (run.output, run.notes) == (sent, (sent,))


@pytest.mark.parametrize("numbers_or_checksum", ["[0.25, 4]", "#0a1b2c3d"])
def test_numbers_go_only_on_request(numbers_or_checksum):
    small = ValueSummary("tensor", numbers_or_checksum, (), "float32", (2,))
    record = made_up.record(made_up.run((0.1, {"inputs": (ValueSummary("list", 1, (small,)),)})))
    kept, dropped = (
        anonymous(Bundle(record), [], each).record.runs[0].calls[0].inputs[0]
        for each in (True, False)
    )
    assert (kept.items, dropped.items) == ((small,), (small._replace(value=None),))


def test_a_patch_keeps_its_lines_and_loses_its_folders(monkeypatch):
    monkeypatch.setenv("HOME", "/data/me")
    hunks = "@@ -1 +1 @@\n-a = '/data/me/a'\n+a = 1\n"
    names = "pkg/net.py", "../../data/me/lib/far.py"
    files = tuple(FilePatch(name=name, checksum=1, hunks=hunks) for name in names)
    patch = Patch(title="1 edit", files=files, costs=("It reads /data/me/x.",), folder="data/me/")
    record = made_up.record(made_up.run(0.1, patch=patch))
    sent = anonymous(Bundle(record), [], with_numbers=False).record.runs[0].patch
    assert (sent.folder, sent.costs) == ("", ("It reads ~/x.",))
    assert [each.name for each in sent.files] == ["pkg/net.py", "elsewhere/far.py"]
    assert sent.files[0].hunks == hunks
