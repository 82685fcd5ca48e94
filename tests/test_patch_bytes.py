"""What was run is what `git apply` and `-o` write, in any encoding and with any line endings."""

import ast
import io
import random
import subprocess

import pytest

from jitviz.patches.draft import Draft
from jitviz.patches.saving import patched_file
from jitviz.patches.source import Edit
from jitviz.subjects.replayable import Script

WORDS = {"utf-8": "é€", "utf-8-sig": "é€", "latin-1": "é\x85", "cp1251": "я", "shift_jis": "表"}
ENDINGS = [["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"], ["\n", "\r\n", "\r"]]


def random_file(draw, encoding, endings):
    lines = [] if encoding.startswith("utf") else [f"# coding: {encoding}"]
    for number in range(draw.randint(1, 25)):
        lines += [f"v{number} = '{WORDS[encoding]}'", *draw.choice([[], [], [""], ["# \f-- @@"]])]
    text = "".join(line + draw.choice(endings) for line in lines)
    return (text if draw.random() < 0.6 else text.rstrip("\r\n")).encode(encoding)


def random_edits(draw, source):
    body = source.tree.body
    chosen = {body[0], body[-1], *draw.sample(body, min(len(body), 2))}
    for statement in (each for each in body if each in chosen and draw.random() < 0.7):
        yield draw.choice(
            [
                source.before(statement, "before = 1"),
                source.after(statement, "after = '✓'"),
                source.replace(statement.value, "2"),
                source.instead_of(statement, "one = 1\n\ntwo = 2"),
            ]
        )


@pytest.mark.parametrize("encoding", WORDS)
def test_git_apply_and_the_written_script_give_the_text_that_was_run(tmp_path, encoding):
    draw, wanted, diff = random.Random(encoding), {}, b""
    for number in range(100):
        content = random_file(draw, encoding, ENDINGS[number % len(ENDINGS)])
        (path := tmp_path / f"modèle {number}.py").write_bytes(content)
        draft = Draft(str(path), str(tmp_path))
        edited = draft.with_edits([*random_edits(draw, draft.source(str(path)))])
        patch = edited.patch("edits")
        written = wanted[path] = patched_file(draft, patch)[1]
        ran = edited.source(str(path)).text
        assert io.StringIO(written.decode(encoding), None).read() == ran
        assert ast.dump(ast.parse(written)) == ast.dump(ast.parse(ran))
        kept = [line for line in content.splitlines(True)[1:-1] if line.startswith(b"#")]
        assert all(line in written for line in kept)  # each with its own ending
        diff += patched_file(draft, patch, as_diff=True)[1]
    subprocess.run(["git", "apply"], input=diff, cwd=tmp_path, check=True, capture_output=True)
    assert {path: path.read_bytes() for path in wanted} == wanted


def test_the_diff_of_a_tidied_script_brings_the_tidying_along(tmp_path):
    (path := tmp_path / "a.py").write_bytes("x =\xa01\r\n\r\n\r\n\r\n\r\ny = 2\r\n".encode())
    draft = Script(path).draft()
    source = draft.source(str(path))
    patch = draft.with_edits([source.replace(source.tree.body[1].value, "3")]).patch("")
    diff = patched_file(draft, patch, as_diff=True)[1]
    subprocess.run(["git", "apply"], input=diff, cwd=tmp_path, check=True, capture_output=True)
    assert path.read_bytes() == b"x = 1\r\n\r\n\r\n\r\n\r\ny = 3\r\n"


def test_the_bom_stays_first_when_a_line_is_put_above_the_first(tmp_path):
    (path := tmp_path / "a.py").write_bytes(b"\xef\xbb\xbfx = 1\r\ny = 2\n")
    draft = Draft(str(path), str(tmp_path))
    patch = draft.with_edits([Edit(str(path), 0, 0, "import math\n")]).patch("")
    assert patched_file(draft, patch)[1] == b"\xef\xbb\xbfimport math\r\nx = 1\r\ny = 2\n"


def test_an_edit_that_would_move_the_coding_line_out_of_reach_is_not_made(tmp_path):
    (path := tmp_path / "a.py").write_bytes("# coding: latin-1\nx = 'é'\n".encode("latin-1"))
    draft = Draft(str(path), str(tmp_path))
    assert draft.with_edits([Edit(str(path), 0, 0, "import math\n")]) is None
