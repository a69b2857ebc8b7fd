"""Other people's files, against the figures that come with them."""

import shutil
from decimal import Decimal

import pytest


@pytest.mark.parametrize(
    ("name", "key", "counts", "written", "gone"),
    [("sets", "set_num", [15_810, 19_844], None, 381), ("themes", "id", [597, 458], 29 + 16, 168)],
)
def test_rebrickable_snapshots(landing, shared_data, name, key, counts, written, gone):
    landing.loads({"path": f"{{latest}}/{name}.csv", "key": key})
    for day, snapshot, count in zip(("01", "02"), ("older", "newer"), counts, strict=True):
        shutil.copytree(shared_data / "rebrickable" / snapshot, landing.folder / f"2024-01-{day}")
        result = landing.load("x")
        assert landing.rows("select count(*) from stg.x") == [(count,)]
    assert result.rows_removed == gone
    if written:
        assert result.rows_written == written
    else:
        assert landing.rows("select sum(num_parts) from stg.x") == [(3_201_230,)]
        assert result.schema_changes == ["stg.x: new column img_url (text)"]


@pytest.fixture
def government(landing, shared_data):
    shutil.copytree(shared_data / "gov", landing.folder, dirs_exist_ok=True)
    return landing


def column_at(landing, ordinal):
    named = f"select column_name from ctl.staged_columns where ordinal = {ordinal}"
    return landing.rows(named)[0][0]


def test_inflation_workbooks_merge_on_the_month(government):
    government.loads({"path": "ons_cpih_*.xls", "sheet": "data", "key": "column_1"})
    government.load("x")
    rates = dict(government.rows("select column_1, cpih from stg.x"))
    assert (len(rates), rates["Apr 2023"], rates["May 2023"]) == (
        122,
        Decimal("7.8"),
        Decimal("7.9"),
    )


def test_attendances_with_and_without_thousands_marks(government):
    government.loads({"path": "nhs_ae_*.csv"})
    government.load("x")
    totals = "select count(*), sum(total_attendances) from stg.x group by _source order by _source"
    assert government.rows(totals) == [(198, 2_297_421), (200, 2_397_529)]


def test_waiting_times(government):
    government.loads(
        {
            "path": "nhs_rtt*",
            "sheet": "Full Time Series",
            "header_row": "10-11",
            "range": "B10:AM199",
        }
    )
    government.load("x")
    values = government.values(column_at(government, 5))
    assert (len(values), str(values[4]), str(values[-1])) == (188, "2395656", "4160506")
