import pytest

from jitviz.runner.spare import needs_cold_worker


@pytest.mark.parametrize(
    ("source", "cold"),
    [
        ('"""Doc."""\nimport time, numpy\nN = 3\nimport torch\nos.environ["A"] = "1"', False),
        ("from torch import nn\nimport sibling", False),
        ("import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport torch", True),
        ("from os import environ as settings\nsettings['A'] = '1'\nimport torch", True),
        ("import sys\nsys.path.insert(0, 'my-torch')\nimport torch", True),
        ("import my_setup\nimport torch", True),
        ("import my_setup, torch", True),
        ("print 'python 2'", True),
    ],
)
def test_a_spare_is_used_only_where_it_cannot_matter(source, cold):
    assert needs_cold_worker(source) == cold
