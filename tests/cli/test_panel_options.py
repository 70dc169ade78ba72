from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ctrs
from benches.retail import generate_panel

PANEL = generate_panel(0, 20, week_count=40, input_strength=1).query("brand < 2")
PANEL = PANEL.assign(visits=PANEL["y"] + 1, unique_id=PANEL["unique_id"].map("{:02}".format))
FLAGS = (
    "--column y --horizon 2 --input price,promotion --past-input visits --static-input brand "
    "--hierarchy all --hierarchy store --components"
)
OPTIONS = {
    "inputs": ["price", "promotion"],
    "past_inputs": "visits",
    "static_inputs": "brand",
    "hierarchy": [[], ["store"]],
    "components": True,
}


def assert_same_results(table, expected):
    assert table["total"].equals(expected["total"])
    columns = list(expected.filter(regex="mean|lower|baseline|effect_"))
    assert_allclose(table[columns], expected[columns], atol=1e-6)


def test_forecast_matches_table_api(shell):
    is_future = PANEL["ds"] >= PANEL["ds"].unique()[-2]
    is_new = PANEL["unique_id"] == "11"
    panel = PANEL.assign(y=PANEL["y"].mask(is_future))[is_future | ~is_new]
    panel.to_csv("sales.csv", index=False)
    table = shell(f"forecast sales.csv {FLAGS} --plot components.svg").table
    assert table["series"].max() == 11
    assert_same_results(table, ctrs.forecast(panel, 2, **OPTIONS))
    assert "store=1" in Path("components.svg").read_text()


def test_backtest_matches_table_api(shell):
    PANEL.to_csv("sales.csv", index=False)
    result = shell(f"backtest sales.csv {FLAGS} --windows 2 --predictions predictions.csv")
    assert "store=1" in result.out
    expected = ctrs.backtest(PANEL, 2, windows=2, **OPTIONS).predictions
    assert_same_results(pd.read_csv("predictions.csv"), expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("forecast --static-input promotion", "use --input for a column that varies"),
        ("forecast --past-input visits --model rls", "--past-input applies only to --model"),
        ("forecast --hierarchy all --no-time", "--hierarchy requires a time column"),
        ("backtest --components", "--components requires --predictions"),
    ],
)
def test_errors_name_the_flags(shell, command, message):
    PANEL.to_csv("sales.csv", index=False)
    assert message in shell.assert_fails(f"{command} sales.csv --column y")
