"""A double of the Hugging Face Hub, with the content network to which it sends large files."""

import collections
import hashlib
import hmac
import itertools
import json
import re
import threading
import time
from urllib.parse import parse_qsl, quote, unquote, urlencode

from doubles.web import Reply, Server, ranged

LFS_ABOVE = 1024
CLIENT_ID = "26be6b09-91c5-47da-9861-d2d2bb7a7e36"
REPO = r"(?P<name>[^/]+(?:/[^/]+)??)"
API = rf"/api/(?P<kind>models|datasets)/{REPO}"
REVISION = r"(?P<revision>[^/]+)"


def refusal(status, code, message):
    return Reply(status, {"error": message}, {"X-Error-Code": code, "X-Error-Message": message})


def git_oid(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def file_entry(path, data):
    entry = {"type": "file", "oid": git_oid(data), "size": len(data), "path": path}
    if len(data) > LFS_ABOVE:
        # Git holds only a pointer, so `oid` says nothing about such a file's content.
        digest = hashlib.sha256(data).hexdigest()
        lines = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"
        pointer = lines.format(digest, len(data)).encode()
        entry["oid"] = git_oid(pointer)
        entry["lfs"] = {"oid": digest, "size": len(data), "pointerSize": len(pointer)}
    return entry


class Commit:
    def __init__(self, files):
        self.files = {p: d if isinstance(d, bytes) else d.encode() for p, d in files.items()}
        self.entries = {path: file_entry(path, data) for path, data in sorted(self.files.items())}
        self.sha = git_oid(json.dumps(self.entries).encode())
        folders = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
        self.tree = [
            {"type": "directory", "oid": git_oid(path.encode()), "size": 0, "path": path}
            for path in sorted(folders)
        ] + list(self.entries.values())


class Hub:
    """`requests` and `cdn_requests` hold (method, path with query, Authorization header)."""

    token = "hf_onlyForTests"
    refresh_token = "re+fresh"

    def __init__(self):
        self.page_size = 1000
        self.requests = []
        self.cdn_requests = []
        self.lfs = {}  # What the content network serves, by SHA-256.
        self.uses_of_an_address = None  # After so many, a signed one has run out.
        self.dead_addresses = 0  # So many of the first ones have run out before their first use.
        self.limited = {}  # For "api" or "resolvers": the seconds that the next request must wait.
        self.refused_early = 0  # Requests that came while they were to wait.
        self._windows = {}
        self._serials = itertools.count()
        self._uses = collections.Counter()
        self._lock = threading.Lock()
        self._access = {}
        self._commits = {}
        self._server = Server(self._respond)
        self._cdn = Server(self._serve_lfs)
        self.port, self.endpoint = self._server.server_port, self._server.endpoint
        self.cdn_port = self._cdn.server_port
        self.env = {"HF_ENDPOINT": self.endpoint}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self._server.close()
        self._cdn.close()

    def add_repo(self, name, files, kind="models", access="public", revision="main"):
        """Return the commit's hash. Adding again moves the branch and keeps the old commit."""
        assert kind in ("models", "datasets") and access in ("public", "gated", "private")
        commit = Commit(files)
        self._access[kind, name] = access
        self._commits[kind, name, revision] = self._commits[kind, name, commit.sha] = commit
        for path, entry in commit.entries.items():
            if "lfs" in entry:
                self.lfs[entry["lfs"]["oid"]] = commit.files[path]
        return commit.sha

    def _respond(self, request):
        self.requests.append((request.command, request.path, request.authorization))
        if request.route == "/oauth/token":
            return self._refresh(request)
        self._limit("resolvers" if "/resolve" in request.route else "api")
        cache = r"/api/resolve-cache/(?P<kind>models|datasets)"
        for pattern, answer in (
            (rf"{API}/tree/{REVISION}(?:/(?P<path>.*))?", self._tree),
            (rf"{API}(?:/revision/{REVISION})?", self._describe),
            (rf"{cache}/{REPO}/(?P<revision>[0-9a-f]{{40}})/(?P<path>.+)", self._serve_small),
            (rf"(?:/(?P<kind>datasets))?/{REPO}/resolve/{REVISION}/(?P<path>.+)", self._resolve),
        ):
            if found := re.fullmatch(pattern, request.route):
                parts = {key: unquote(text) for key, text in found.groupdict().items() if text}
                repo = parts.get("kind", "models"), parts["name"]
                commit = self._find(request, repo, parts.get("revision", "main"))
                return answer(request, repo, commit, parts.get("path", ""))
        return Reply(404, {"error": "Sorry, we can't find the page you are looking for."})

    def _limit(self, kind):
        with self._lock:
            if kind in self.limited:
                self._windows[kind] = time.monotonic() + self.limited.pop(kind)
            elif time.monotonic() < self._windows.get(kind, 0):
                self.refused_early += 1
            left = self._windows.get(kind, 0) - time.monotonic()
        if left > 0:
            headers = {"RateLimit": f'"{kind}";r=0;t={int(left)}'}
            raise Reply(429, {"error": "We had to rate limit you."}, headers)

    def _refresh(self, request):
        """Each refresh token is good once."""
        form = dict(parse_qsl(request.body.decode()))
        wanted = {"grant_type": "refresh_token", "client_id": CLIENT_ID}
        if form != {**wanted, "refresh_token": self.refresh_token}:
            return Reply(400, {"error": "invalid_grant"})
        self.refresh_token += "-again"
        tokens = {"access_token": self.token, "refresh_token": self.refresh_token}
        return Reply(200, {**tokens, "expires_in": 30 * 24 * 3600})

    def _is_signed_in(self, request):
        return request.authorization == f"Bearer {self.token}"

    def _find(self, request, repo, revision):
        # A stranger cannot tell a private repository from a missing one.
        if self._access.get(repo, "private") == "private" and not self._is_signed_in(request):
            wrong = "Invalid credentials in Authorization header"
            message = wrong if request.authorization else "Invalid username or password."
            raise Reply(401, {"error": message}, {"X-Error-Message": message})
        if repo not in self._access:
            raise refusal(404, "RepoNotFound", "Repository not found")
        if (*repo, revision) not in self._commits:
            raise refusal(404, "RevisionNotFound", f"Invalid rev id: {quote(revision)}")
        return self._commits[(*repo, revision)]

    def _describe(self, request, repo, commit, path):
        about = {
            "id": repo[1],
            "sha": commit.sha,
            "private": self._access[repo] == "private",
            "gated": self._access[repo] == "gated" and "manual",
            "siblings": [{"rfilename": path} for path in commit.entries],
        }
        return Reply(200, about)

    def _tree(self, request, repo, commit, path):
        prefix = f"{path.rstrip('/')}/" if path else ""
        found = [entry for entry in commit.tree if entry["path"].startswith(prefix)]
        if prefix and not found:
            raise refusal(404, "EntryNotFound", f"{quote(path)} does not exist")
        if request.query.get("recursive", "").lower() not in ("true", "1"):
            found = [entry for entry in found if "/" not in entry["path"][len(prefix) :]]
        start = int(request.query.get("cursor", 0))
        end = start + self.page_size
        following = f"{self.endpoint}{request.route}?{urlencode({**request.query, 'cursor': end})}"
        link = {"Link": f'<{following}>; rel="next"'} if end < len(found) else {}
        return Reply(200, found[start:end], link)

    def _entry(self, request, repo, commit, path):
        is_shown = path in ("README.md", "LICENSE")
        if self._access[repo] == "gated" and not is_shown and not self._is_signed_in(request):
            raise refusal(401, "GatedRepo", f"Access to {repo[1]} is restricted. Please log in.")
        if path not in commit.entries:
            raise refusal(404, "EntryNotFound", "Entry not found")
        return commit.entries[path]

    def _resolve(self, request, repo, commit, path):
        entry = self._entry(request, repo, commit, path)
        oid = entry.get("lfs", entry)["oid"]
        headers = {"X-Repo-Commit": commit.sha, "X-Linked-ETag": f'"{oid}"'}
        if "lfs" not in entry:
            cached = quote(f"/api/resolve-cache/{'/'.join(repo)}/{commit.sha}/{path}")
            return Reply(307, b"Temporary Redirect", {**headers, "Location": cached})
        terms = {
            "Expires": int(time.time()) + 3600,
            "n": next(self._serials),
            "range": request.headers.get("Range", ""),
        }
        signed = self._cdn.endpoint + self._signed_path(oid, terms)
        return Reply(302, b"Found", {**headers, "X-Linked-Size": entry["size"], "Location": signed})

    def _serve_small(self, request, repo, commit, path):
        oid = self._entry(request, repo, commit, path)["oid"]
        headers = {"X-Repo-Commit": commit.sha, "ETag": f'"{oid}"'}
        return ranged(request, commit.files[path], headers)

    def _signed_path(self, oid, terms):
        # The escapes catch a client that encodes a Location again, or decodes it.
        path = f"/lfs/{oid}?response-content-disposition=inline%3B+a%2Fb&{urlencode(terms)}"
        signature = hmac.new(self.token.encode(), path.encode(), "sha256").hexdigest()
        return f"{path}&Signature={signature}"

    def _serve_lfs(self, request):
        self.cdn_requests.append((request.command, request.path, request.authorization))
        oid = request.route.removeprefix("/lfs/")
        if request.authorization:
            return Reply(400, b"<Error><Message>Only one auth mechanism allowed</Message></Error>")
        terms = {name: request.query.get(name, "") for name in ("Expires", "n", "range")}
        with self._lock:
            self._uses[request.path] += 1
            has_run_out = self._uses[request.path] > (self.uses_of_an_address or float("inf"))
        is_signed = request.path == self._signed_path(oid, terms) and oid in self.lfs
        if not is_signed or has_run_out or int(terms["n"]) < self.dead_addresses:
            return Reply(403, b"<Error><Code>AccessDenied</Code></Error>")
        # An address that was asked for with a range is good for no other.
        if terms["range"] not in ("", request.headers["Range"]):
            return Reply(403, b"Auth failed: invalid range")
        return ranged(request, self.lfs[oid], {"ETag": f'"{oid}"'})
