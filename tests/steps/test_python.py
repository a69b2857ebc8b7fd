import json
from functools import partial

import pytest

import headrace
from tests.fixtures.runs import eventually, failing_load, has_ended, step, table

CODE = """
import os, subprocess, sys, time

def total(orders, factor):
    print("summing", len(orders), "orders")
    return orders.assign(amount=orders.id * factor).groupby("label")[["amount"]].sum()

def largest(orders):
    return {"id": orders.id.max()}

def fails():
    return {}["missing"]

def dies():
    print("out of luck")
    os._exit(3)

def hangs():
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    open("pids", "w").write(f"{os.getpid()} {helper.pid}")
    time.sleep(600)
"""


@pytest.fixture(autouse=True)
def code(shop):
    shop.write("steps/code.py", CODE)


def test_dataframes_go_in_and_come_out_as_a_staged_table(shop):
    shop.configure("tables", table("a"))
    arguments = json.dumps({"orders": {"from": "stg.a"}, "factor": "@int(pipeline().parameters.f)"})
    shop.configure(
        "steps", step("totals", "python", "steps/code.py:total", arguments=arguments, stage=1)
    )
    assert "summing 2 orders" in shop.cli("load", "-p", "f=10").stderr
    assert shop.rows("select label, amount from stg.totals order by 1") == [("a1", 10), ("a2", 20)]
    shop.sqlite("delete from a where id = 1")
    headrace.load(parameters={"f": 7}, project=shop.root)
    assert shop.rows("select label, amount from stg.totals") == [("a2", 14)]


def test_any_other_result_is_open_to_later_stages(shop):
    arguments = json.dumps({"orders": {"from": "a", "connection": "shop"}})
    shop.configure("steps", step("top", "python", "steps.code:largest", arguments=arguments))
    shop.configure("tables", table("b", stage=1, where="id = @{activity('top').output.id}"))
    headrace.load(project=shop.root)
    assert shop.rows("select label from stg.b") == [("b2",)]


def test_failures_say_where(shop):
    names = ("fails", "dies", "totl")
    shop.configure("steps", *[step(name, "python", f"steps/code.py:{name}") for name in names])
    result = failing_load(shop)
    assert result["fails"].errors == ["steps/code.py, line 12: KeyError: 'missing'"]
    assert "status 3 before it returned. out of luck" in result["dies"].errors[0]
    assert "Did you mean 'total'?" in result["totl"].errors[0]


def test_a_timeout_ends_the_function_and_what_it_started(shop, monkeypatch):
    monkeypatch.setattr("threading.Timer.run", _fire_when(shop.root / "pids"))
    shop.configure("steps", step("hangs", "python", "steps/code.py:hangs", timeout="7s"))
    assert "Timed out after 7s" in failing_load(shop)["hangs"].errors[0]
    pids = map(int, (shop.root / "pids").read_text().split())
    assert [eventually(partial(has_ended, pid)) for pid in pids] == [True, True]


def _fire_when(file):
    """A timer that runs out once the function has started, however slow the machine is."""

    def run(timer):
        while not timer.finished.wait(0.05):
            if file.exists() and file.read_text():
                return timer.function(*timer.args)
        return None

    return run
