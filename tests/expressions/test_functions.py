import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.expressions import ExpressionError, Scope, evaluate
from headrace.expressions.functions import FUNCTIONS

NOON = "'2024-02-29T12:05:09.1234567Z'"
SHELF = "xml('<shelf><book id=\"1\">Emma</book><book><pages>7</pages></book></shelf>')"
SCOPE = Scope(
    parameters={"price": Decimal("0.10"), "seen": datetime(2024, 5, 6, 7, 8, 9)},
    item={"a": 1},
    outputs={"Find": {"count": 2}},
    variables={"v": "x"},
    dataset={"file": "a.csv"},
    linked_service={"db": "sales"},
    trigger={"name": "Nightly", "outputs": {"body": {"fileName": "b.csv"}}},
)

CASES = {
    "concat('a', 1, null, true, 2.0)": "a1True2",
    "concat([1], [2])": [1, 2],
    "startsWith('Sales', 'sAL')": True,
    "endsWith('a.CSV', '.csv')": True,
    "indexOf('straße X', 'x')": 7,
    "indexOf('abc', 'z')": -1,
    "lastIndexOf('a/b/c', '/')": 3,
    "replace('Aa', 'a', 'b')": "Ab",
    "split('a||b||', '||')": ["a", "b", ""],
    "split('a.b-c', ['.', '-'])": ["a", "b", "c"],
    "substring('headrace', 4, 3)": "rac",
    "substring('headrace', 4)": "race",
    "toLower('ÀB')": "àb",
    "toUpper('àß')": "Àß",
    "trim('  a b ')": "a b",
    "length(guid('N'))": 32,
    "length(guid('X'))": 68,
    "contains('Abc', 'a')": False,
    "contains([1, 2], 2)": True,
    "contains(item(), 'A')": True,
    "empty(null)": True,
    "empty(json('{}'))": True,
    "empty(' ')": False,
    "first('abc')": "a",
    "first([])": None,
    "last([1, 2])": 2,
    "join([1, 'b'], '; ')": "1; b",
    "skip([1, 2, 3], 2)": [3],
    "take('abc', 2)": "ab",
    "union([3, 1, 3], [1, 2])": [3, 1, 2],
    'union(item(), json(\'{"a": 2, "b": 3}\'))': {"a": 2, "b": 3},
    "intersection([1, 2, 3], [3, 1], [1, 3, 5])": [1, 3],
    "and(true, false)": False,
    "and(false, item().missing)": False,
    "or(false, true)": True,
    "not(false)": True,
    "if(true, 'yes', div(1, 0))": "yes",
    "coalesce(null, '', 'b')": "",
    "equals(true, 1)": True,
    "equals('a', 'A')": False,
    "equals('1', 1)": False,
    "equals(pipeline().parameters.price, 0.1)": True,
    "greater(10, 9.5)": True,
    "greaterOrEquals('a', 'b')": False,
    "less('10', '9')": True,
    "lessOrEquals(2, 2)": True,
    "add(1, 1.5)": 2.5,
    "add(pipeline().parameters.price, 0.2)": Decimal("0.30"),
    "sub(9007199254740993, 1)": 9007199254740992,
    "mul(3, -2)": -6,
    "div(-7, 2)": -3,
    "div(7, 2.0)": 3.5,
    "mod(-7, 2)": -1,
    "max([1, 3, 2])": 3,
    "min(2, 1.5)": 1.5,
    "rand(4, 5)": 4,
    "range(3, 2)": [3, 4],
    "array('a')": ["a"],
    "createArray(1, [2])": [1, [2]],
    'string(json(\'{"a": [true, null, "é"]}\'))': '{"a":[true,null,"é"]}',
    "string(json('[0.12345678901234567891]'))": "[0.12345678901234567891]",
    "json('{a: ''b'',}')": {"a": "b"},
    "bool(0)": False,
    "bool('TRUE')": True,
    "int(' 007 ')": 7,
    "float('1,234.5')": 1234.5,
    "base64('é')": "w6k=",
    "base64(binary('é'))": "w6k=",
    "base64ToBinary('/w==')": b"\xff",
    "base64ToString('w6k=')": "é",
    "decodeBase64('w6k=')": "é",
    "dataUri('hi')": "data:text/plain;charset=utf-8;base64,aGk=",
    "dataUriToBinary('data:;base64,aGk=')": b"hi",
    "decodeDataUri('data:,h%69')": b"hi",
    "dataUriToString(dataUri('é'))": "é",
    "uriComponent('a b/é+')": "a%20b%2F%C3%A9%2B",
    "encodeUriComponent('a&b')": "a%26b",
    "decodeUriComponent('a+b%2B')": "a b+",
    "uriComponentToBinary('%FF')": b"\xff",
    "uriComponentToString('%C3%A9')": "é",
    f"json({SHELF})": {"shelf": {"book": [{"@id": "1", "#text": "Emma"}, {"pages": "7"}]}},
    f"string(xml(json({SHELF})))": SHELF[5:-2],
    f"xpath({SHELF}, 'sum(//pages)')": 7,
    f"xpath({SHELF}, '//book/@id')": ["1"],
    f"string(first(xpath({SHELF}, '//pages')))": "<pages>7</pages>",
    f"addDays({NOON}, 1)": "2024-03-01T12:05:09.1234567Z",
    f"addHours({NOON}, -13, 's')": "2024-02-28T23:05:09",
    f"addMinutes({NOON}, 55, 'HH:mm')": "13:00",
    f"addSeconds({NOON}, -10, 'T')": "12:04:59 PM",
    f"addToTime({NOON}, 1, 'Year', 'd')": "2/28/2025",
    f"subtractFromTime({NOON}, 3, 'month', 'yyyyMMdd')": "20231129",
    f"startOfHour({NOON})": "2024-02-29T12:00:00.0000000Z",
    f"startOfDay({NOON})": "2024-02-29T00:00:00.0000000Z",
    f"startOfMonth({NOON}, 'D')": "Thursday, February 1, 2024",
    "dayOfWeek('2024-03-03')": 0,
    "dayOfMonth('03/04/2024 1:00 PM')": 4,
    "dayOfYear('March 1, 2024')": 61,
    "ticks('1970-01-01T00:00:00.0000001Z')": 621355968000000001,
    "formatDateTime(pipeline().parameters.seen)": "2024-05-06T07:08:09.0000000",
    "formatDateTime('2024-01-01T01:00:00+02:00')": "2023-12-31T23:00:00.0000000Z",
    f"formatDateTime(formatDateTime({NOON}, 'r'), 'u')": "2024-02-29 12:05:09Z",
    f"formatDateTime({NOON}, 'yy M d h\\h ''at'' fff tt zzz')": "24 2 29 12h at 123 PM +00:00",
    f"formatDateTime({NOON}, '%d')": "29",
    f"formatDateTime({NOON}, 'dddd d MMMM', 'fr-FR')": "jeudi 29 février",
    "formatDateTime('2024-01-01T00:00:05', 'ss.FFF')": "05",
    f"convertFromUtc({NOON}, 'Tokyo Standard Time')": "2024-02-29T21:05:09.1234567",
    "convertFromUtc('2024-07-01T12:00:00Z', 'GMT Standard Time', 'HH')": "13",
    "convertToUtc('2024-11-03 01:30', 'Eastern Standard Time')": "2024-11-03T06:30:00.0000000Z",
    "convertTimeZone('2024-01-01', 'india standard time', 'Europe/Oslo', 't')": "7:30 PM",
    "less(getPastTime(1, 'Second'), utcNow())": True,
    "greater(getFutureTime(1, 'Week'), addDays(utcNow(), 6))": True,
    "activity('find').output.count": 2,
    "variables('v')": "x",
    "dataset().file": "a.csv",
    "linkedService().db": "sales",
    "trigger().name": "Nightly",
    "triggerOutputs().body.fileName": "b.csv",
    "triggerBody().fileName": "b.csv",
}


@pytest.mark.parametrize("expression", CASES)
def test_function(expression):
    value, expected = evaluate(f"@{expression}", SCOPE), CASES[expression]
    assert value == expected
    assert isinstance(value, type(expected))


def test_every_function_has_a_case_and_is_in_the_manual(pytestconfig):
    called = {name.lower() for case in CASES for name in re.findall(r"(\w+)\(", case)}
    manual = (pytestconfig.rootpath / "docs" / "expressions.md").read_text(encoding="utf-8")
    assert set(FUNCTIONS) <= called
    assert [each.name for each in FUNCTIONS.values() if f"`{each.name}" not in manual] == []


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("addDays(utcNow(), '1')", "argument 2 must be an integer, but is text. Convert it with"),
        ("toLower(null)", "but is null. Give it a default with coalesce"),
        ("add(true, 1)", "is a boolean"),
        ("div(1, 0)", "the divisor is zero"),
        ("int('1.5')", "not a whole number"),
        ("float('1,5')", "not a number"),
        ("substring('abc', 2, 5)", "lie outside a text of 3"),
        ("greater(1, '0')", "cannot compare an integer with text"),
        ("range(0, 100001)", "from 0 to 100,000"),
        ("json('{')", "not JSON"),
        ("xml('<a>')", "not XML"),
        ("formatDateTime('30/01/2024')", "not a timestamp"),
        ("addDays('9999-12-31', 1)", "out of range"),
        ("utcNow('H')", "write '%H'"),
        ("convertFromUtc(utcNow(), 'Tokio Standard Time')", "Did you mean 'Tokyo Standard Time'"),
        ("convertToUtc('2024-03-10 02:30', 'Eastern Standard Time')", "the clocks skip it"),
    ],
)
def test_bad_argument(expression, message):
    with pytest.raises(ExpressionError, match=message):
        evaluate(f"@{expression}", SCOPE)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)), st.integers(-9999, 9999))
def test_dates_agree_with_python(start, hours):
    scope = Scope(item=start.replace(tzinfo=UTC))
    moved = evaluate(f"@addHours(item(), {hours})", scope)
    assert datetime.fromisoformat(moved) == scope.item + timedelta(hours=hours)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text())
def test_encodings_round_trip(text):
    for there, back in [("base64", "base64ToString"), ("uriComponent", "uriComponentToString")]:
        assert evaluate(f"@{back}({there}(item()))", Scope(item=text)) == text
