"""What Windows does differently, as far as another system can imitate it."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter
import xlwt

import headrace
from tests.fixtures.runs import failing_load


def test_no_file_is_removed_or_renamed_while_it_is_open(landing, monkeypatch):
    in_use = []

    def watching(act):
        def watched(*paths, dir_fd=None):
            folder = Path("." if dir_fd is None else f"/proc/self/fd/{dir_fd}")
            opened = {Path(file.path) for file in psutil.Process().open_files()}
            in_use.extend(opened.intersection((folder / path).resolve() for path in paths))
            return act(*paths) if dir_fd is None else act(*paths, dir_fd=dir_fd)

        return watched

    landing.deliver("a.csv", "id\n1\n")
    landing.deliver("b.csv.gz", gzip.compress(b"id\n2\n"))
    landing.deliver("c.json", json.dumps([{"id": 3}]))
    landing.deliver("d.xml", "<a><r><id>4</id></r><r><id>5</id></r></a>")
    pq.write_table(pa.table({"id": [6]}), landing.folder / "e.parquet")
    with xlsxwriter.Workbook(landing.folder / "f.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["id", 7])
    sheet = (book := xlwt.Workbook()).add_sheet("a")
    sheet.write(0, 0, "id")
    sheet.write(1, 0, 8)
    book.save(landing.folder / "g.xls")
    for name in ("a.csv", "c.json", "d.xml", "e.parquet", "f.xlsx", "g.xls"):
        whole = (landing.folder / name).read_bytes()
        landing.deliver(f"packed_{name}.gz", gzip.compress(whole))
        landing.deliver(f"broken_{name}.gz", gzip.compress(whole[:-1] + b',"'))
    landing.configure("connections", *({"name": name, "url": name} for name in ("landing", "lake")))
    copies = ({"name": to, "sink": "lake", "into": f"a.{to}"} for to in ("csv", "parquet"))
    landing.loads({"after_load": "archive"}, *copies)
    for name in ("unlink", "replace", "rename"):
        monkeypatch.setattr(os, name, watching(getattr(os, name)))
    failing_load(landing)
    assert "archive/packed_e.parquet.gz" in landing.files()
    # A temporary file that cannot be removed yet goes with the next run.
    ours = [file for file in in_use if file.is_relative_to(landing.root)]
    assert [file for file in ours if file.suffix != ".lock"] == []


def test_a_legacy_code_page_changes_no_text(tmp_path):
    headrace.init(root := tmp_path / "shop")
    (root / "東京.csv").write_text("名前\né\n", encoding="utf-8")
    (root / "config_tables/connections.csv").write_text("name,url\nhere,.\n", encoding="utf-8")
    files = "name,connection,path,settle\na,here,東京.csv,0s\nb,here,大阪.csv,0s\n"
    (root / "config_tables/files.csv").write_text(files, encoding="utf-8")
    # Any text file that Headrace opens in the system's own encoding is an error.
    strictly = ["-X", "warn_default_encoding", "-W", "always::EncodingWarning"]
    said = b""
    for command in (["load"], ["generate"], ["lookup", "here", "東京.csv"]):
        ended = subprocess.run(
            [sys.executable, *strictly, "-m", "headrace", *command],
            cwd=root,
            env=os.environ | {"PYTHONIOENCODING": "cp1252"},
            capture_output=True,
        )
        assert ended.returncode == 0, ended.stderr
        assert os.fsencode(headrace.__path__[0]) not in ended.stderr
        said += ended.stdout
    assert "大阪.csv" in said.decode() and "名前" in said.decode()
