"""Why one-shot averaging fails: `python scripts/examples/one_shot_contours.py [FIGURE.png]`.

Three players fit_line a line to rows from different ranges, so their local optima disagree.
"""

import sys

import numpy as np
import pandas as pd

from simulator import run
from simulator.figures.style import create_figure, get_series_style

ROUND_COUNT = 25
METHODS = {
    "gd": {},
    "local-sgd": {"local_steps": 20, "step": 0.15, "batch": "all"},
    "scaffold": {"local_steps": 5},
}


def generate_table():
    generator = np.random.default_rng(0)
    lines = {"A": (-1.0, 0.3, 3.0, 3.0), "B": (0.3, 0.3, 2.5, 0.5), "C": (1.2, 1.0, -1.0, 2.5)}
    tables = []
    for player, (centre, deviation, slope, intercept) in lines.items():
        x = centre + deviation * generator.standard_normal(40)
        y = slope * x + intercept + 0.1 * generator.standard_normal(40)
        tables.append(pd.DataFrame({"player": player, "x": x, "y": y}))
    return pd.concat(tables, ignore_index=True)


def fit_line(protocol, table, **settings):
    output = run(protocol, data=table, split_by="player", l2=0, **settings).output
    return output["weights"][0], output["intercept"]


def main(path):
    table = generate_table()
    slopes, intercepts = np.meshgrid(np.linspace(-1.6, 3.6, 200), np.linspace(-0.4, 3.6, 200))
    errors = slopes[..., None] * table.x.to_numpy() + intercepts[..., None] - table.y.to_numpy()
    with create_figure(path, (7.2, 4.6)) as figure:
        axes = figure.subplots()
        objective = np.log(np.mean(errors**2, axis=-1))
        axes.contour(slopes, intercepts, objective, 14, colors="0.8", linewidths=0.8)
        average = fit_line("one-shot", table)
        for player, player_table in table.groupby("player"):
            point = fit_line("least-squares", player_table)
            axes.plot(*zip(point, average, strict=True), ":", color="0.4")
            axes.plot(*point, "o", color="0.4")
            axes.annotate(
                f"{player}'s optimum", point, (0, 6), textcoords="offset points", ha="center"
            )
        for index, (name, settings) in enumerate(METHODS.items()):
            steps = [
                fit_line(name, table, rounds=rounds, precondition="none", **settings)
                for rounds in range(1, ROUND_COUNT + 1)
            ]
            axes.plot(
                *zip((0, 0), *steps, strict=True),
                label=name,
                markersize=3,
                **get_series_style(index),
            )
        axes.plot(*average, "X", color="black", markersize=10, label="one-shot average")
        best = fit_line("least-squares", table)
        axes.plot(*best, "*", color="gold", mec="black", markersize=14, label="true optimum")
        title = "The average of the players' optima is not the optimum"
        axes.set(xlabel="slope w", ylabel="intercept b", title=title)
        axes.grid(False)
        figure.legend(loc="outside right upper")
    print(f"Wrote {path}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "one_shot_contours.png")
