import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitviz import JitvizError, Settings
from jitviz.record.settings import DECLARED, parse_settings, snippet


def values_of(declared):
    if declared.choices:
        return st.sampled_from(declared.choices)
    if declared.minimum is not None:
        return st.integers(declared.minimum, 64)
    return st.just(declared.example.partition(", ")[0])


any_settings = st.fixed_dictionaries(
    {}, optional={name: values_of(declared) for name, declared in DECLARED.items()}
).map(lambda values: Settings(**values))


@given(any_settings)
def test_settings_read_back_from_their_text_and_their_snippet_is_python(settings):
    if settings != Settings():
        assert parse_settings(str(settings).split(", ")) == settings
    assert eval(repr(settings)) == settings
    compile(snippet(settings), "snippet", "exec")


def test_a_later_assignment_wins_and_an_empty_one_clears():
    given = ["threads=2", "optimize = True", "threads=4", "grad=no_grad", "grad="]
    assert parse_settings(given) == Settings(threads=4, optimize=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Settings(optimise=False), "Did you mean optimize"),
        (lambda: parse_settings(["cudnn.benchmark=true"]), "Did you mean cudnn_benchmark"),
        (lambda: parse_settings(["optimize"]), "Write optimize=VALUE"),
        (lambda: parse_settings(["grad=off"]), "enabled, no_grad, inference_mode"),
        (lambda: Settings(optimize="false"), "true, false"),
        (lambda: Settings(optimize=0), "true, false"),
        (lambda: Settings(threads=0), "from 1"),
        (lambda: Settings(threads=True), "from 1"),
        (lambda: Settings(fusion_strategy="STATIC"), "STATIC:2,DYNAMIC:10"),
    ],
)
def test_a_bad_setting_names_the_way_out(make, message):
    with pytest.raises(JitvizError, match=message):
        make()
