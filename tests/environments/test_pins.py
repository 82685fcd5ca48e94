import importlib.metadata

import pytest

from jitviz import JitvizError
from jitviz.environments.pins import header_objection, pin_for

HEADER = '# /// script\n# requires-python = "{}"\n# dependencies = [\n#   {},\n# ]\n# ///\n'


@pytest.mark.parametrize(
    ("version", "newest_python", "numpy"),
    [
        ("1.0.1", "3.7", "numpy<2"),
        ("1.7.0", "3.8", "numpy<2"),
        ("1.7.1", "3.8", "numpy<2"),
        ("1.12", "3.10", "numpy<2"),
        ("2.0.1", "3.10", "numpy<2"),
        ("2.1.2", "3.11", "numpy<2"),
        ("2.2.2", "3.11", "numpy<2"),
        ("2.3.1", "3.11", "numpy"),
        ("2.4.1", "3.12", "numpy"),
        ("2.7.0", "3.13", "numpy"),
        ("2.9.1", "3.13", "numpy"),
        ("2.10.0", "3.14", "numpy"),
        ("2.16.0", "3.14", "numpy"),
    ],
)
def test_python_and_numpy_suit_the_release(version, newest_python, numpy):
    pin = pin_for(version, None)
    assert (pin.pythons[0], pin.packages[-1]) == (newest_python, numpy)


def test_one_environment_serves_every_spelling_of_a_release():
    header = HEADER.format(">=3.7", '"Torch == 1.12"')
    assert (
        len({pin_for(*each).name for each in [("1.12", None), ("v1.12.0", None), (None, header)]})
        == 1
    )


def test_a_header_gives_its_packages_and_a_version_replaces_its_torch():
    source = HEADER.format("<3.10", '"tqdm", "torch<1.13", "numpy==1.21.6"')
    pin = pin_for(None, source)
    assert (pin.packages, pin.pythons[0]) == (("torch<1.13", "numpy==1.21.6", "tqdm"), "3.9")
    assert pin_for("2.0.1", source).packages == (
        "torch==2.0.1",
        "numpy==1.21.6",
        "tqdm",
        "setuptools<70",
    )


def test_inductor_gets_its_setuptools_unless_the_header_chooses_one():
    def setuptools_of(*given):
        return [each for each in pin_for(*given).packages if "setuptools" in each]

    assert setuptools_of("1.10.2", None) == ["setuptools<70"]
    found = [setuptools_of(each, None) for each in ("1.13.1", "2.1.2", "2.6.0", "2.16.0")]
    assert found == [[], ["setuptools<70"], ["setuptools"], []]
    assert setuptools_of("2.1.2", HEADER.format("", '"setuptools==75"')) == ["setuptools==75"]


def test_a_header_may_insist_on_a_python_that_torch_compile_refuses():
    assert pin_for(None, HEADER.format("==3.11.*", '"torch==2.0.1"')).pythons == ("3.11",)


def test_what_is_installed_needs_no_environment():
    installed = importlib.metadata.version("torch")
    assert pin_for("installed", None).is_met_here
    assert pin_for(installed.partition("+")[0], None).is_met_here
    assert pin_for(
        None, HEADER.format(">=3.7", '"torch", "nothing; python_version<\'3\'"')
    ).is_met_here
    assert not pin_for(None, HEADER.format(">=3.7", '"torch", "no-such-package"')).is_met_here


@pytest.mark.parametrize(
    ("python", "listed", "newest_python", "packages"),
    [
        ("", '"torch==1.12.0", "numpy"', "3.10", ("torch==1.12.0", "numpy", "numpy<2")),
        ("", '"torch~=1.12.1"', "3.10", ("torch~=1.12.1", "numpy<2")),
        ("", '"torch===1.12.0"', "3.10", ("torch==1.12.0", "numpy<2")),
        ("", '"torch>=1.12", "torch<2"', "3.10", ("torch<2,>=1.12", "numpy<2")),
        ("==3.8.*", '"torch"', "3.8", ("torch", "setuptools", "numpy")),
        (
            "",
            """"torch==1.9; os_name=='x'", "torch==2.3.1\"""",
            "3.11",
            ("torch==2.3.1", "setuptools", "numpy"),
        ),
    ],
)
def test_headers_as_people_write_them(python, listed, newest_python, packages):
    pin = pin_for(None, HEADER.format(python, listed))
    assert (pin.pythons[0], pin.packages) == (newest_python, packages)


@pytest.mark.parametrize(
    ("version", "source", "words"),
    [
        ("latest", None, "Write it as 1.12.0"),
        (1.1, None, "as text"),
        ("0.4.1", None, "too old"),
        (None, "import torch", "PEP 723 header"),
        (None, HEADER.format("", "torch"), "cannot be read"),
        (None, HEADER.format("", '"--index-url x"'), "cannot be read"),
        (None, HEADER.format("", "\"a; python_version ~= 'x'\""), "cannot be read"),
        (None, HEADER.format("", "3"), "list of strings"),
        (None, HEADER.format(">=3.12", '"torch==1.12.0"'), "has no wheel"),
    ],
)
def test_refusals(version, source, words):
    with pytest.raises(JitvizError, match=words):
        pin_for(version, source)


@pytest.mark.parametrize(
    ("header", "version", "objection"),
    [
        ('dependencies = ["torch>=2.1,<2.16"]', "2.16.0", "torch>=2.1,<2.16"),
        ('dependencies = ["torch>=2.1,<2.16"]', "1.12.0", "torch>=2.1,<2.16"),
        ('dependencies = ["torch>=2.1,<2.16"]', "2.3.1", ""),
        ('dependencies = ["torch==1.0.1"]', "installed", "torch==1.0.1"),
        ('requires-python = ">=3.9"', "1.1.0", "Python>=3.9"),
        ('requires-python = "==3.7.*"', "installed", "Python==3.7.*"),
        ('requires-python = ">=3.9"', "1.12.0", ""),
        ("no TOML", "1.12.0", ""),
    ],
)
def test_a_release_that_the_header_rules_out(header, version, objection):
    assert header_objection(f"# /// script\n# {header}\n# ///\n", version) == objection
