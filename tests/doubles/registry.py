"""A double of an image registry, as far as the Docker Registry v2 API tells of manifests."""

import re

from doubles.web import Reply, Server

INDEX = "application/vnd.oci.image.index.v1+json"


def refusal(status, code, headers=None):
    return Reply(status, {"errors": [{"code": code, "message": code.lower()}]}, headers or {})


class Registry:
    """`public` holds the tags and digests of each repository that anybody may pull.

    With `tokens` it is like Docker Hub, which answers 401 alike for a private repository and for
    none. With `hides` as well it answers 404 for both.
    """

    def __init__(self, public):
        self.public = public
        self.tokens = True
        self.hides = False
        self.outage = None  # A Reply to every request.
        self.requests = []
        self._server = Server(self._respond)
        self.env = {"DTRAIN_REGISTRY_URL": self._server.endpoint}

    def close(self):
        self._server.close()

    def _respond(self, request):
        self.requests.append(request)
        if self.outage:
            return self.outage
        if request.route == "/token":
            assert request.query["service"] == "the registry"
            return Reply(200, {"token": f"for.{request.query['scope']}"})
        name, version = re.fullmatch(r"/v2/(.+)/manifests/([^/]+)", request.route).groups()
        has_token = request.authorization == f"Bearer for.repository:{name}:pull"
        if self.tokens and not (has_token and (name in self.public or self.hides)):
            challenge = f'Bearer realm="{self._server.endpoint}/token",service="the registry"'
            return refusal(401, "UNAUTHORIZED", {"Www-Authenticate": challenge})
        if name not in self.public:
            return refusal(404, "NAME_UNKNOWN")
        if version not in self.public[name] or INDEX not in request.headers.get("Accept", ""):
            return refusal(404, "MANIFEST_UNKNOWN")
        return Reply(200, {"schemaVersion": 2, "mediaType": INDEX, "manifests": []})
