"""Two connections to one folder must be known as such, or one would remove the other's files."""

from pathlib import Path

import pytest

from headrace.connections.address import resolve_address
from headrace.stores import open_store

KEY = "account_key=${KEY}"


def location(url):
    environment = {
        "KEY": "a2V5LWtleQ==",
        "STRING": "DefaultEndpointsProtocol=https;AccountName=lake;AccountKey=a2V5LWtleQ==",
    }
    with open_store(resolve_address("c", url, "", Path(), environment)) as store:
        return store.location


@pytest.mark.parametrize(
    ("same", "other"),
    [
        (["sftp://u@h/in", "sftp://u@H:22/in/", "sftp://u@h/./in"], "sftp://u@h:2222/in"),
        (["ftp://u@h/in", "ftps://u@h:21/in"], "ftp://u@h/out"),
        (["s3://b/in", "s3://id:${KEY}@b/in/"], "s3://c/in"),
        (
            [
                f"abfss://raw@lake.dfs.core.windows.net/in?{KEY}",
                f"abfs://raw@lake.blob.core.windows.net/in/?{KEY}",
                f"az://raw/in?account_name=lake&{KEY}",
                "az://raw/in?connection_string=${STRING}",
            ],
            f"az://raw/in?account_name=pond&{KEY}",
        ),
    ],
)
def test_a_folder_has_one_location_however_its_url_is_written(same, other):
    assert len(set(map(location, same))) == 1
    assert location(other) != location(same[0])
