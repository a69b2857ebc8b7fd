"""A stand-in for a storage account with a hierarchical namespace, in front of Azurite.

It follows two pages of Microsoft's storage REST reference. "Get Account Information" answers with
x-ms-is-hns-enabled. "Path - Create" renames when x-ms-rename-source gives a percent-encoded
/{filesystem}/{path}; it replaces the destination and answers 201, or 404 SourcePathNotFound.
Everything else goes to Azurite.
"""

from http.client import HTTPConnection
from urllib.parse import unquote, urlsplit

from tests.fixtures.web import Reply, WebServer

_OWN_HEADERS = ("connection", "keep-alive", "transfer-encoding", "server", "date", "content-length")


class DataLake(WebServer):
    def __init__(self, azurite, container):
        super().__init__()
        self._azurite = urlsplit(azurite).netloc
        self._container = container
        self.renames = []

    def answer(self, request):
        if request.method == "PUT" and "x-ms-rename-source" in request.headers:
            return self._rename(request)
        reply = self._forward(request)
        if request.query.get("restype") == "account":
            reply.headers["x-ms-is-hns-enabled"] = "true"
        return reply

    def _rename(self, request):
        source = unquote(request.headers["x-ms-rename-source"].partition("?")[0])
        _, filesystem, old = source.split("/", 2)
        _, _account, new_filesystem, new = request.path.split("/", 3)
        blob = self._container.get_blob_client(old)
        if not filesystem == new_filesystem == self._container.container_name or not blob.exists():
            return Reply({"error": {"code": "SourcePathNotFound", "message": "No source."}}, 404)
        self._container.upload_blob(new, blob.download_blob().readall(), overwrite=True)
        blob.delete_blob()
        self.renames.append((old, new))
        return Reply(status=201)

    def _forward(self, request):
        connection = HTTPConnection(self._azurite)
        connection.request(request.method, request.target, request.body, dict(request.headers))
        response = connection.getresponse()
        headers = {k: v for k, v in response.getheaders() if k.lower() not in _OWN_HEADERS}
        if request.method == "HEAD":
            headers["Content-Length"] = response.getheader("Content-Length", "0")
        reply = Reply(response.read(), response.status, headers)
        connection.close()
        return reply
