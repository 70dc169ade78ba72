"""An ambiguous file is rejected with advice, and following the advice gives the right forecast."""

import re

import numpy as np
import pandas as pd
import pytest

DAYS = pd.date_range("2022-01-01", periods=730, name="date")


def test_sales_without_zero_rows_require_fill_value(shell):
    sales = pd.Series(np.random.default_rng(0).poisson(0.3, len(DAYS)), DAYS, name="units")
    sales[sales > 0].to_csv("sales.csv")
    zero_option, gap_option = re.findall(
        r"--fill-value \w+", shell.assert_fails("forecast sales.csv")
    )
    table = shell(f"forecast sales.csv --horizon 28 {zero_option}").table
    assert table["mean"].mean() == pytest.approx(0.3, rel=0.3)
    assert shell(f"forecast sales.csv {gap_option}").table["mean"][0] >= 1
    for command in ("backtest", "detect"):
        assert zero_option in shell.assert_fails(f"{command} sales.csv")
        assert shell(f"{command} sales.csv {zero_option}").out


@pytest.mark.parametrize("rows", [[50, 300, 729], range(400, 410)], ids=["scattered", "streak"])
def test_repeated_code_requires_missing(shell, rows):
    readings = pd.Series(np.random.default_rng(0).normal(55, 4, len(DAYS)), DAYS, name="level")
    is_coded = DAYS.isin(DAYS[list(rows)])
    readings.mask(is_coded, -999.99).to_csv("coded.csv")
    readings.mask(is_coded).to_csv("empty.csv")
    mask_option, keep_option = re.findall(
        r"--missing \S+", shell.assert_fails("forecast coded.csv")
    )
    assert shell(f"forecast coded.csv {mask_option}").out == shell("forecast empty.csv").out
    assert "without a value" not in shell(f"forecast coded.csv {keep_option}").err


def test_days_are_summed_by_month(shell):
    pd.Series(2.0, DAYS[:-10], name="units").to_csv("sales.csv")
    table = shell("forecast sales.csv --step 1MS --aggregate sum --horizon 2").table
    assert list(table["time"]) == ["2023-12-01", "2024-01-01"]
    assert list(table["mean"]) == pytest.approx([62, 62], abs=2)
