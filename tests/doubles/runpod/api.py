"""REST v2, and the two mutations of GraphQL with which a pod may end itself."""

import re
import secrets

from doubles.runpod import contract
from doubles.runpod.pod import ACTIONS, DATE
from doubles.runpod.wire import NO_CAPACITY, NO_CONTENT, EventStream, Refusal
from doubles.vast.wire import Reply

ROUTES = {
    "catalogue": "GET /v2/catalog/gpus",
    "ssh_keys": "GET /v2/account/ssh-keys",
    "create": "POST /v2/pods",
    "list": "GET /v2/pods",
    "show": r"GET /v2/pods/(\w+)",
    "edit": r"PATCH /v2/pods/(\w+)",
    "destroy": r"DELETE /v2/pods/(\w+)",
    "action": r"POST /v2/pods/(\w+)/action",
    "logs": r"GET /v2/pods/(\w+)/logs",
    "create_template": "POST /v2/templates",
    "list_templates": "GET /v2/templates",
    "destroy_template": r"DELETE /v2/templates/(\w+)",
    "graphql": "POST /graphql",
}
MOST_VARIABLES = 50
MUTATION = re.compile(
    r'mutation\s*\{\s*(?:podStop\(input:\s*\{podId:\s*"(\w+)"\}\)\s*\{\s*id\s*\}'
    r'|podTerminate\(input:\s*\{podId:\s*"(\w+)"\}\))\s*\}'
)


def route(method, path):
    """The endpoint's name, or None, and any id in the path."""
    for name, pattern in ROUTES.items():
        if match := re.fullmatch(pattern, f"{method} {path}"):
            return name, match.groups()
    return None, ()


def version(text):
    return [int(part) for part in text.split(".")]


class Api:
    def __init__(self, cloud):
        self.api_key = f"rpa_{secrets.token_hex(20)}"
        self._cloud = cloud
        self._settings = cloud.settings

    def answer(self, request):
        name, ids = route(request.method, request.path)
        if not name:
            return Reply(404, "404 page not found")
        with self._cloud.lock:
            try:
                if name != "graphql":
                    self._admit(request, ids)
                    contract.check(request)
                return getattr(self, f"_{name}")(request, *ids)
            except Refusal as refusal:
                return refusal.reply

    def _pod_with_key(self, request):
        return next((pod for pod in self._cloud.live() if pod.api_key == request.key), None)

    def _admit(self, request, ids):
        if pod := self._pod_with_key(request):
            if ids != (pod.id,) or "rest" not in self._settings.pod_key_works_at:
                raise Refusal(403, "This key may not do that.")
        elif request.key != self.api_key:
            raise Refusal(401, f"The key {request.key} is not valid.")
        elif self._settings.key_is_read_only and request.method != "GET":
            raise Refusal(403, "This key may only read.")

    def _find(self, pod_id):
        pod = self._cloud.pods.get(pod_id)
        if not pod or pod.destroyed:
            raise Refusal(404, "There is no such pod.")
        return pod

    def _page(self, request, collection, rows):
        """Newest first. A cursor is opaque, and has characters that need escaping."""
        size = self._settings.page_size
        rows = rows[::-1]
        if size is None:
            return Reply(200, {collection: rows})
        number, start = map(int, request.query.get("cursor", "0+0=").rstrip("=").split("+"))
        end = start if self._settings.short_pages and number % 2 == 0 else start + size
        has_more = end < len(rows)
        paging = {"nextCursor": f"{number + 1}+{end}=" if has_more else None}
        paging["hasNextPage"] = has_more
        return Reply(200, {collection: rows[start:end], "pagination": paging})

    def _ssh_keys(self, request):
        return Reply(200, {"keys": self._cloud.account_keys})

    def _catalogue(self, request):
        query = request.query
        if query and not {"include", "product"} <= query.keys():
            raise Refusal(400, "Filters need both include and product.")
        types = {stock.gpu_id: stock for stock in self._cloud.stocks}
        return Reply(200, {"gpus": [self._gpu_type(stock, query) for stock in types.values()]})

    def _gpu_type(self, stock, query):
        row = {
            "id": stock.gpu_id,
            "name": stock.name,
            "pool": None,
            "manufacturer": "AMD" if stock.gpu_id.startswith("AMD") else "NVIDIA",
            "memory": stock.memory,
            "secure": True,
            "community": True,
            "price": {"secure": stock.price, "community": stock.price / 2},
            "maxCount": {"secure": stock.most_in_a_pod, "community": 2},
        }
        if not query:
            return row
        centres = []
        for one in self._suitable(stock.gpu_id, query.get("minCudaVersion")):
            has_room = self._cloud.has_room(one, int(query.get("count", 1)))
            level = "LOW" if has_room or one.listed_when_sold_out else "NONE"
            centres.append({"id": one.data_centre, "name": one.data_centre, "availability": level})
        if all(centre["availability"] == "NONE" for centre in centres):
            return {**row, "availability": "NONE"}
        return {**row, "availability": "LOW", "dataCenters": centres}

    def _suitable(self, gpu_id, least_cuda):
        return [
            stock
            for stock in self._cloud.stocks
            if stock.gpu_id == gpu_id and version(stock.cuda) >= version(least_cuda or "0")
        ]

    def _create(self, request):
        body, gpu = request.body, request.body["gpu"]
        if len(body.get("env", {})) > MOST_VARIABLES:
            raise Refusal(400, "There are too many variables.")
        if not self._settings.has_credit:
            raise Refusal(402, "The balance is too low.")
        for stock in self._suitable(gpu["id"], gpu.get("minCudaVersion")):
            if stock.data_centre not in (body.get("dataCenterIds") or [stock.data_centre]):
                continue
            if stock.closed_to_account:
                raise Refusal(403, "This account may not use that pool.")
            if self._cloud.has_room(stock, gpu.get("count", 1)):
                return Reply(201, self._cloud.new_pod(body, stock).row())
        raise Refusal(400, NO_CAPACITY)

    def _list(self, request):
        return self._page(request, "pods", [pod.row() for pod in self._cloud.live()])

    def _show(self, request, pod_id):
        return Reply(200, self._find(pod_id).row())

    def _edit(self, request, pod_id):
        pod = self._find(pod_id)
        pod.name = request.body.get("name", pod.name)
        if self._settings.edit_resets_pod and pod.holds_gpus:
            pod.reset()
        return Reply(200, pod.row())

    def _destroy(self, request, pod_id):
        self._find(pod_id).destroy()
        return NO_CONTENT

    def _action(self, request, pod_id):
        pod, action = self._find(pod_id), request.body["action"]
        if action not in ACTIONS[pod.status]:
            raise Refusal(409, f"A pod that is {pod.status} cannot {action}.")
        if action == "terminate":
            return self._destroy(request, pod_id)
        if action == "start" and not self._cloud.has_room(pod.stock, pod.gpus):
            raise Refusal(400, "Its host has too few free GPUs.")
        {"start": pod.start, "stop": pod.stop, "restart": pod.reset}[action]()
        return Reply(200, pod.row())

    def _logs(self, request, pod_id):
        lines = self._find(pod_id).system_log[-int(request.query.get("tail", 100)) :]
        return EventStream(200, [{"source": "system", "line": line, "ts": DATE} for line in lines])

    def _create_template(self, request):
        templates = self._cloud.templates
        if any(other["name"] == request.body["name"] for other in templates.values()):
            raise Refusal(400, "A template's name must be unique.")
        template = {
            "id": secrets.token_hex(5),
            **{"args": "", "disk": 20, "mounts": {}, "ports": [], "env": {}, "registry": None},
            **{"serverless": False, "public": False, "category": "NVIDIA"},
            **{"startSsh": True, "startJupyter": True, "allowedCudaVersions": []},
            **request.body,
        }
        templates[template["id"]] = template
        return Reply(201, template)

    def _list_templates(self, request):
        return self._page(request, "templates", [*self._cloud.templates.values()])

    def _destroy_template(self, request, template_id):
        if not self._cloud.templates.pop(template_id, None):
            raise Refusal(404, "There is no such template.")
        return NO_CONTENT

    def _graphql(self, request):
        pod = self._pod_with_key(request)
        match = MUTATION.fullmatch(request.body["query"])
        if not match:
            return Reply(400, {"errors": [{"message": "The query cannot be parsed."}]})
        is_allowed = pod and pod.id in match.groups()
        if not is_allowed or "graphql" not in self._settings.pod_key_works_at:
            return Reply(200, {"errors": [{"message": "Unauthorized"}], "data": None})
        if match[1]:
            pod.stop()
            return Reply(200, {"data": {"podStop": {"id": pod.id}}})
        pod.destroy()
        return Reply(200, {"data": {"podTerminate": None}})
