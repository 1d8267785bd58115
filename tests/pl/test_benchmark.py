import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import uqt


@pytest.fixture
def table():
    rows = [
        ("_a $x^$", "test", 0.01, 0.9, 0.8),
        ("_a $x^$", "test", 0.03, 0.8, 0.6),
        ("_a $x^$", "held-out batches", 0.1, 0.7, 0.5),
        ("_a $x^$", "held-out types", 0.9, 0.1, 0.1),
        ("b", "test", 0.2, 0.6, 0.4),
    ]
    return pd.DataFrame(rows, columns=["method", "setting", "ece", "accuracy", "macro_f1"])


def test_points_are_means_and_bars_are_standard_deviations(table):
    figure = uqt.pl.benchmark(table, show=False)
    figure.canvas.draw()
    for panel, heights in zip(figure.axes, [(0.85, 0.7, 0.6), (0.7, 0.5, 0.4)], strict=True):
        points = [bars.lines[0] for bars in panel.containers]
        np.testing.assert_allclose([p.get_xydata()[0] for p in points], np.column_stack([(0.02, 0.1, 0.2), heights]))
        assert [p.get_marker() for p in points] == ["o", "^", "o"]
        assert points[0].get_color() == points[1].get_color() != points[2].get_color()
    vertical = figure.axes[0].containers[0].lines[2][1].get_segments()[0]
    np.testing.assert_allclose(vertical[:, 1], 0.85 + np.std([0.9, 0.8], ddof=1) * np.array([-1, 1]))
    names = [text.get_text() for text in figure.axes[1].get_legend().get_texts()]
    assert names == ["_a $x^$", "b", "test", "held-out batches", "the same method", "standard deviation"]


def test_a_failed_method_is_left_out_with_a_warning(table):
    table.loc[4, "ece"] = np.nan
    ax = plt.subplots()[1]
    with pytest.warns(UserWarning, match="leaves out 'b'"):
        assert uqt.pl.benchmark(table, y="macro_f1", ax=ax) is ax
    assert (len(ax.containers), ax.get_ylabel()) == (2, "Macro F1")


def test_bad_tables_are_refused_before_a_figure_opens(table):
    with pytest.raises(ValueError, match=r"'f1'.*'macro_f1'"):
        uqt.pl.benchmark(table, y="f1")
    with pytest.raises(ValueError, match="no values"):
        uqt.pl.benchmark(table[table["setting"] == "held-out types"])
    with pytest.raises(ValueError, match="Pass what"):
        uqt.pl.benchmark(table.drop(columns="method"))
    assert not plt.get_fignums()
