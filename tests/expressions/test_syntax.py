import pickle
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.expressions import ExpressionError, Scope, evaluate, has_expression, render, validate

SCOPE = Scope(parameters={"n": 42, "rows": [{"Name": "a"}], "none": None})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@pipeline().parameters.n", 42),
        ("@{pipeline().parameters.n}", "42"),
        ("n=@{ PIPELINE().Parameters.N }, @{'}'}", "n=42, }"),
        ("@pipeline().parameters['rows'][0].name\n", "a"),
        ("@pipeline().parameters.rows?[5]?.name", None),
        ("@pipeline().parameters.none?.a?['b']", None),
        ("@pipeline()?TriggeredByPipelineName", None),
        ("@'it''s'", "it's"),
        ("@true", True),
        ("@@", "@"),
        (" @", " @"),
        ("a @@{b}", "a @{b}"),
        ("@@{b} @{1}", "@{b} 1"),
    ],
)
def test_pipeline_json(text, expected):
    assert evaluate(text, SCOPE) == expected


@pytest.mark.parametrize(
    "text", ["ops@example.org", "sftp://me@host/in", "@id = 1", "@@ROWCOUNT", "select f(@x)", "@"]
)
def test_cell_without_expression_is_left_alone(text):
    assert not has_expression(text)
    assert render(text, SCOPE) == text


def test_cell_with_expressions():
    assert render("@id = @{add(1, 1)} + @@ROWCOUNT", SCOPE) == "@id = 2 + @@ROWCOUNT"
    assert render("@add(1, 1)", SCOPE) == "2"
    assert render("@@add(1, 1)", SCOPE) == "@add(1, 1)"


def test_a_value_is_not_evaluated_again():
    assert render("@{item()}", Scope(item="@{guid()}")) == "@{guid()}"


@pytest.mark.parametrize(
    ("text", "pointed_at", "message"),
    [
        ("raw/@{concta('a')}", "concta", "Did you mean 'concat'"),
        ("@add(1, trim())", "trim", r"takes 1 argument, but has 0"),
        ("@substring('a')", "substring", "takes 2 or 3 arguments"),
        ("a @{item()", "@{", "never closed"),
        ("@concat('a)", "'a", "never closed"),
        ('@concat("a")', '"a', "single quotes"),
        ("@concat(@item())", "@item", "only the outermost"),
        ("@{1 + 2}", "+", "no operators"),
        ("x\n@{concat('a' 'b')}", "'b'", "line 2, character 14"),
        ("@{add(1, 2}", "}", "ends too soon"),
        ("@{pipeline().parameters.row}", "row", "Did you mean 'rows'"),
        ("@{pipeline().parameters.none.a}", "a}", "from null"),
        ("@{pipeline().parameters.rows[1]}", "[1]", "no item 1 in an array of 1"),
        ("@{item().a}", "item", "no item here"),
    ],
)
def test_error_points_at_its_place(text, pointed_at, message):
    with pytest.raises(ExpressionError, match=message) as caught:
        render(text, SCOPE)
    shown, caret = str(pickle.loads(pickle.dumps(caught.value))).splitlines()[-2:]
    assert shown[caret.index("^") :].startswith(pointed_at)


@pytest.mark.parametrize(
    "text",
    ["@" + "not(" * 5000 + "true" + ")" * 5000, "@item()" + ".a" * 5000],
    ids=["calls", "properties"],
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(ExpressionError, match="nested more than 100 deep"):
        validate(text)


def test_scope_survives_pickling():
    scope = pickle.loads(pickle.dumps(Scope(trigger_time=datetime(2024, 1, 2, tzinfo=UTC))))
    assert render("@{pipeline().TriggerTime}", scope) == "2024-01-02T00:00:00.0000000Z"
    with pytest.raises(ExpressionError, match="no item here"):
        render("@item()", scope)


def test_plain_cells_do_not_load_the_parser():
    code = (
        "import sys; from headrace.expressions import *; validate('a@b'); "
        "render('a@b', Scope()); bind_sql('select @x', Scope()); sys.exit('lark' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text(alphabet="@{}'()[]?., a1\n"))
def test_any_text_can_be_written_as_a_literal(text):
    literal = text.replace("'", "''")
    assert evaluate(f"<@{{'{literal}'}}>", SCOPE) == f"<{text}>"
