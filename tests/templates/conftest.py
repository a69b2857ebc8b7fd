import json
import os

import pytest

import headrace


class Factory:
    """A project with a folder as its lake."""

    def __init__(self, sandbox, web_url):
        self.sandbox, self.lake = sandbox, sandbox.root / "lake/fs"
        sandbox.write(".env", "KEY=a-long-key\n")
        sandbox.configure(
            "connections",
            {"name": "lake", "url": "lake"},
            {"name": "source", "url": "sqlite:///source.db"},
            {"name": "functions", "url": web_url, "auth": "key ${KEY}"},
            {"name": "databricks", "url": web_url, "auth": "bearer ${KEY}"},
            {"name": "notify", "url": f"{web_url}/notify"},
        )

    def deliver(self, path, content):
        """A file that arrived long ago, so that no load waits for it to settle."""
        os.utime(self.sandbox.write(f"lake/fs/{path}", content), (1e9, 1e9))

    def config(self, **sections):
        pipeline = {"name": "nightly", "folder": "a/b", "adl_file_system": "fs", **sections}
        return self.sandbox.write("config.json", json.dumps({"pipeline": pipeline}))

    def run(self, **sections):
        return headrace.template(self.config(**sections), project=self.sandbox.root)

    def plan(self, **sections):
        return headrace.template(self.config(**sections), check=True, project=self.sandbox.root)

    def lines(self, path):
        return (self.lake / path).read_text().splitlines()


@pytest.fixture
def factory(sandbox, web_server):
    return Factory(sandbox, web_server.url)


@pytest.fixture
def postgres_factory(postgres_sandbox, web_server):
    return Factory(postgres_sandbox, web_server.url)
