"""A lookup on an API gives records, as a load of it would."""

import pytest

import headrace
from tests.rest.test_rest import ITEMS, cursor, link_header, odata, offset


@pytest.fixture
def look_up(sandbox, web_server):
    sandbox.configure("connections", {"name": "api", "url": f"{web_server.url}/v1"})

    def look_up(api, arguments=None):
        web_server.routes["/v1/items"] = api
        return headrace.lookup("api", "items", arguments, project=sandbox.root).rows

    return look_up


@pytest.mark.parametrize("api", [odata, link_header, {"total": 5, "data": ITEMS}, ITEMS])
def test_every_record_is_a_row(sandbox, web_server, look_up, api):
    assert look_up(api) == ITEMS
    web_server.requests.clear()
    printed = sandbox.cli("lookup", "api", "items", "--first-row", "--json").stdout
    assert printed == '{"firstRow":{"id":1,"tags":[{"t":"a"}]}}\n'
    assert [request.query for request in web_server.requests if request.query] == []


def test_paging_comes_from_the_arguments_or_a_load_of_that_path(sandbox, look_up):
    assert look_up(offset, {"paging": "offset skip"}) == ITEMS
    row = {"name": "items", "connection": "api", "path": "items"}
    sandbox.configure("files", row | {"paging": "cursor meta.more parameter=after"})
    assert look_up(cursor) == ITEMS


def test_a_reply_can_be_one_record(look_up):
    assert look_up(ITEMS[0]) == [ITEMS[0]]
    assert look_up([{"data": ITEMS}]) == [{"data": ITEMS}]
    assert look_up({"data": ITEMS}, {"records": "$"}) == [{"data": ITEMS}]
