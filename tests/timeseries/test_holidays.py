"""Holiday codes resolve to the same days and names in any letter case and locale."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ctrs.timeseries.holidays import read_holidays

YEARS = range(2022, 2025)


@pytest.mark.parametrize("code", ["DE-Augsburg", "de-augsburg", "DE-AUGSBURG"])
def test_region_is_found_in_any_letter_case(code):
    peace_festival = np.datetime64("2023-08-08").astype(int)
    assert peace_festival in read_holidays(code, YEARS).days
    assert peace_festival not in read_holidays("DE-BY", YEARS).days


@pytest.mark.parametrize("code", ["DE-Atlantis", "NYSE-X", "MAY", "PUBLIC", ""])
def test_unknown_code_is_rejected(code):
    with pytest.raises(ValueError, match="holidays has no calendar"):
        read_holidays(code, YEARS)


@pytest.mark.parametrize("code", ["CN", "TH", "US"])
def test_names_are_independent_of_locale(code, monkeypatch):
    expected = read_holidays(code, YEARS)
    for language in ("zh_CN", "th", "en_US", "C"):
        monkeypatch.setenv("LANGUAGE", language)
        monkeypatch.setenv("LANG", language)
        assert_array_equal(read_holidays(code, YEARS).name_codes, expected.name_codes)
