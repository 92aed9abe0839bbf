import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import granjax


def create_axes():
    return Figure().add_subplot()


def test_classifier_plots_match_pools_and_history(tagged):
    x = pd.DataFrame(tagged[0], columns=list("abcdefghijkl"))
    model = granjax.PooledClassifier().fit(x, tagged[1])
    bars = granjax.plot_pools(model, ax=create_axes())
    bar_widths = {
        tick.get_text(): bar.get_width()
        for tick, bar in zip(bars.get_yticklabels(), bars.patches, strict=True)
    }
    assert bar_widths == model.feature_pools().set_index("name")["weight"].abs().to_dict()
    assert granjax.plot_association(model, "labels", ax=create_axes()).images[
        0
    ].get_array().shape == (
        4,
        4,
    )
    assert (
        granjax.plot_training(model, ax=create_axes()).lines[1].get_xdata()
        == model.history_.best_epoch
    )


def test_discretizer_plots_match_cuts_and_error_curve():
    x = np.arange(101.0)[:, None]
    model = granjax.ELMDiscretizer(1).fit(x)
    assert (
        abs(
            granjax.plot_cuts(model, x, ax=create_axes()).collections[0].get_segments()[0][0, 0]
            - 0.5
        )
        < 0.02
    )
    np.testing.assert_array_equal(
        granjax.plot_error_curve(model, ax=create_axes()).lines[0].get_ydata(), model.error_curve_
    )
