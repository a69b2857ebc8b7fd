import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace
from tests.fixtures.runs import SHOP


@pytest.fixture
def look_up(shop):
    shop.configure("connections", SHOP, {"name": "here", "url": "."})
    return lambda *given, **options: headrace.lookup(*given, project=shop.root, **options)


@pytest.mark.parametrize(
    "source", ["a", "A", "select * from a", "-- all\nselect * from a", "q.sql"]
)
def test_a_table_or_query(shop, look_up, source):
    shop.write("q.sql", "select * from a")
    assert look_up("shop", source).rows == [{"id": 1, "label": "a1"}, {"id": 2, "label": "a2"}]


def test_a_parameter_is_bound(look_up):
    query = "select id from a where label = '@{pipeline().parameters.label}'"
    assert look_up("shop", query, parameters={"label": "a2"}).first_row == {"id": 2}
    assert look_up("shop", query, parameters={"label": "' or ''='"}).output == {
        "firstRow": None,
        "count": 0,
        "value": [],
    }


def test_there_is_no_cap_on_rows_or_size(look_up):
    found = look_up("warehouse", "select range as n, repeat('x', 1000) as t from range(6000)")
    assert (len(found.rows), found.rows[-1]["n"]) == (6000, 5999)


def test_values_are_exact_in_json_and_in_a_dataframe(shop, look_up):
    query = "from (values (9007199254740993, 0.10::decimal(30,2), date '2024-02-03'), "
    query += "(null, null, null)) t(n, d, day)"
    frame = look_up("warehouse", query).to_pandas()
    assert frame.iloc[0].tolist() == [9007199254740993, Decimal("0.10"), date(2024, 2, 3)]
    printed = shop.cli("lookup", "warehouse", query, "--json", "--first-row").stdout
    assert printed == '{"firstRow":{"n":9007199254740993,"d":0.10,"day":"2024-02-03"}}\n'


@pytest.mark.parametrize(
    "content", ['[{"t": "a", "keys": [1]}, {"t": "b"}]', '{"t": "a", "keys": [1]}\n{\n"t": "b"}']
)
def test_a_json_file_is_an_array_or_a_run_of_objects(shop, look_up, content):
    shop.write("loads.json", content)
    found = look_up("here", "loads.json")
    assert found.rows == [{"t": "a", "keys": [1]}, {"t": "b"}]
    assert list(found.to_pandas().columns) == ["t", "keys"]


def test_a_text_file_keeps_its_text_and_takes_options(shop, look_up):
    shop.write("codes.csv", "00420;1\n")
    arguments = json.dumps({"header_row": 0, "delimiter": ";"})
    printed = shop.cli("lookup", "here", "codes.csv", "--arguments", arguments).stdout
    assert [line.split() for line in printed.splitlines()[1:]] == [["00420", "1"], ["1", "row"]]


def test_the_latest_folder(shop, look_up):
    for folder in ("2024-01-02", "2024-01-10", "old"):
        shop.write(f"raw/{folder}/x.csv", f"day\n{folder}\n")
    assert look_up("here", "raw/{latest}").rows == [
        {"folder": "2024-01-10", "path": "raw/2024-01-10"}
    ]
    assert look_up("here", "raw/{latest}/x.csv").rows == [{"day": "2024-01-10"}]


def test_a_procedure_with_arguments(shop, postgres):
    postgres.execute(
        "create function twice(n int default 1) returns table(m int) language sql as 'select n*2'"
    )
    shop.configure("connections", {"name": "pg", "url": postgres.url})
    assert headrace.lookup("pg", "twice", {"n": 4}, project=shop.root).rows == [{"m": 8}]
    assert headrace.lookup("pg", "twice", project=shop.root).rows == [{"m": 2}]


@pytest.mark.parametrize(
    ("given", "status", "said"),
    [
        (["shop", "aa"], 1, "There is no table 'aa'. Did you mean 'a'?"),
        (["shp", "a"], 2, "Did you mean 'shop'?"),
        (["here", "gone.csv"], 1, "has no 'gone.csv'"),
        (["here", "bad.json"], 1, "bad.json: "),
        (["here", "bad.json", "--arguments", '{"shet": 1}'], 2, "Did you mean 'sheet'?"),
    ],
)
def test_errors_name_the_cause(shop, look_up, given, status, said):
    shop.write("bad.json", '[{"a": ')
    ended = shop.cli("lookup", *given)
    assert (ended.exit_code, said in ended.stderr) == (status, True), ended.output


@pytest.mark.parametrize(
    ("connection", "arguments", "message"),
    [
        ("here", '["sheet"]', "A file's options must be a JSON object"),
        ("here", "5", "A file's options must be a JSON object"),
        ("shop", "5", "A procedure's arguments must be a JSON object or array"),
    ],
)
def test_arguments_of_the_wrong_shape_are_refused(shop, look_up, connection, arguments, message):
    result = shop.cli("lookup", connection, "a", "--arguments", arguments)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("values", [(1, "A7"), (2**53 + 1, 0.5)])
def test_files_whose_types_differ_keep_their_values(shop, look_up, values):
    for number, value in enumerate(values):
        pq.write_table(pa.table({"code": [value]}), shop.root / f"{number}.parquet")
    assert look_up("here", "*.parquet").rows == [{"code": value} for value in values]
