import numpy as np
import pytest

from streamcm import Timeline


def days(*numbers, **settings):
    """On day d of March, d of 40 positives are caught."""
    timeline = Timeline(**settings)
    for day in numbers:
        timeline.update_many([1] * 40, [1] * day + [0] * (40 - day), time=f"2026-03-{day:02}")
    return timeline


def legend(figure):
    return [text.get_text().strip() for text in figure.legends[0].get_texts()]


def test_the_line_is_the_recall_and_breaks_where_days_are_missing():
    (line,) = days(10, 11, 20).plot().axes[0].lines
    np.testing.assert_array_equal(line.get_ydata(), [10 / 40, 11 / 40, np.nan, 20 / 40])


@pytest.mark.parametrize("stray", ["1970-01-01", "2027-03-01"])
def test_a_stray_time_does_not_flatten_the_chart(stray):
    timeline = days(*range(1, 11))
    timeline.update(1, 1, time=stray)
    figure = timeline.plot()
    assert np.ptp(figure.axes[0].get_xlim()) == 10
    assert "stray times left out" in legend(figure)


def test_a_pause_in_real_traffic_is_no_stray():
    assert np.ptp(days(1, 2, 30).plot().axes[0].get_xlim()) == 30


def test_provisional_days_are_shaded_and_have_an_expected_line(payments):
    figure = payments.timeline().plot()
    (shade,) = figure.axes[0].patches
    assert shade.get_width() == 22  # the 21 days to mature, and the day that has not ended
    assert {"provisional", "expected in the end", "labels so far"} <= set(legend(figure))


@pytest.mark.parametrize("name", ["time", "open", "status", "recall_expected", "n"])
def test_a_segment_may_have_any_name(name):
    timeline = Timeline(by=[name])
    for value, caught in (("a", 1), ("b", 3)):
        y_pred = [1] * caught + [0] * (4 - caught)
        timeline.update_many([1] * 4, y_pred, time="2026-03-01", segment={name: value})
    figure = timeline.plot(by=[name])
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines] == [[0.25], [0.75]]
    assert legend(figure) == ["a", "b", "95% interval"]


def test_more_than_two_lines_get_panels_with_whole_names_and_the_largest_are_kept():
    timeline = Timeline()
    for size in range(1, 9):
        model = f"gradient-boosted-trees-2026-v{size}"
        timeline.update_many([1] * size, [1] * size, time="2026-03-01", model=model)
    figure = timeline.plot()
    titles = [axes.get_title("left") for axes in figure.axes[::2]]
    assert titles == [f"Recall, gradient-boosted-trees-2026-v{size}" for size in range(8, 2, -1)]
    assert {len(axes.lines) for axes in figure.axes} == {1}
    assert "6 largest of 8" in legend(figure)


@pytest.mark.parametrize("timeline", [Timeline(), days(1), days(1, 2, model="$\\frac{$")])
def test_a_notebook_can_show_it(timeline):
    assert timeline.plot(tz="Europe/Paris")._repr_png_().startswith(b"\x89PNG")
