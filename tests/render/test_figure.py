import plotly.graph_objects
from hypothesis import given
from hypothesis import strategies as st

from jitviz import Settings
from jitviz.render.plots.figure import latency_figure
from jitviz.render.plots.latency import thinned
from jitviz.render.report import summary
from jitviz.render.report.snapshot import record_bundle
from jitviz.render.report.timing_table import timing_rows
from tests.support.made_up import calls, record, run

STALLED = run(1.3, 2.1, 0.0004, 0.0004, 0.0006)
CURED = run(0.008, 0.0005, 0.0004, 0.0004, settings=Settings(optimize=False))


def test_one_labelled_line_for_each_run_and_callable_on_a_log_axis():
    two = run(calls=calls(0.1, name="f") + calls(0.2, name="g"))
    figure = plotly.graph_objects.Figure(latency_figure(record(STALLED, CURED)))
    assert [trace.name for trace in figure.data] == ["1: as written", "2: optimize=false"]
    assert (figure.layout.yaxis.type, figure.data[0].y[:2]) == ("log", (1.3, 2.1))
    assert "inputs: float32[1,4] cpu<br>grad: enabled" in figure.data[0].hovertext[0]
    names = [trace["name"] for trace in latency_figure(record(two))["data"]]
    assert names == ["1: as written · f", "1: as written · g"]


def test_the_running_call_is_labelled_with_its_time_so_far():
    figure = latency_figure(record(run(1.3, (1.4, {"finished": False}), outcome="running")))
    assert figure["layout"]["annotations"][0]["text"] == "<b>call 2 running, 1.4 s</b>"
    assert figure["data"][0]["marker"]["symbol"] == ["circle", "star"]


def test_a_row_has_the_median_the_spread_and_the_maximum():
    both = record(STALLED, CURED)
    first = timing_rows(both)[0]
    assert (first.median, first.spread, first.maximum) == ("600 µs", "± 200 µs", "2.1 s (call 2)")


@given(st.integers(1, 3000), st.data())
def test_thinning_keeps_the_spike_and_both_ends(count, data):
    spike = data.draw(st.integers(0, count - 1))
    kept = thinned(calls(*(1.0 if index == spike else 0.001 for index in range(count))), limit=100)
    indices = [call.index for call in kept]
    assert {1, spike + 1, count} <= set(indices)
    assert indices == sorted(set(indices))
    assert len(kept) <= 100


def test_names_and_output_stay_text():
    name = "<script>alert(1)</script>$x$"
    hostile = record(run(calls=calls(2.0, 0.001, name=name), output=name), name=name)
    assert "<script>" not in record_bundle(hostile)["text/html"]
    assert name in record_bundle(hostile)["text/plain"]
    assert "<script>" not in latency_figure(hostile)["data"][0]["hovertext"][0]


def test_what_no_rule_judges_is_remarked_on():
    def remarks(one):
        return summary.remarks(record(one), 0)

    assert "1 call of Net.forward raised" in remarks(run((0.1, {"raised": True})))[0]
    assert "Nothing was timed" in remarks(run())[0]
    assert remarks(STALLED) == []
