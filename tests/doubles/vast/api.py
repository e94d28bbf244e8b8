"""The endpoints. Each is the method that bears its name in ROUTES."""

import re
import secrets

from doubles.vast import offers, rental
from doubles.vast.auth import Auth
from doubles.vast.limits import Limits
from doubles.vast.listing import Listing
from doubles.vast.wire import Refusal, Reply, invalid, number

ROUTES = {
    "search": r"POST /api/v0/bundles/",
    "new_search": r"PUT /api/v0/search/asks/",
    "gpu_names": r"GET /api/v0/gpu_names/unique/",
    "create": r"PUT /api/v0/asks/(\d+)/",
    "list": r"GET /api/v1/instances/",
    "list_v0": r"GET /api/v0/instances/?",
    "show": r"GET /api/v0/instances/(\d+)/",
    "destroy": r"DELETE /api/v0/instances/(\d+)/",
    "destroy_many": r"DELETE /api/v0/instances/",
    "manage": r"PUT /api/v0/instances/(\d+)/",
    "manage_many": r"PUT /api/v0/instances/",
    "change_bid": r"PUT /api/v0/instances/bid_price/(\d+)/",
    "attach_key": r"POST /api/v0/instances/(\d+)/ssh/",
    "request_logs": r"PUT /api/v0/instances/request_logs/(\d+)/",
    "log_file": r"GET /logs/(\d+)\.log",
    "account_keys": r"GET /api/v0/ssh/",
    "add_account_key": r"POST /api/v0/ssh/",
    "user": r"GET /api/v0/users/current/?",
    "two_factor_login": r"POST /api/v0/tfa/",
}
TWO_FACTOR_CODE = "123456"
SUCCESS = {"success": True}


def route(method, path):
    """The endpoint's name and the id in the path; None for either that is missing."""
    for endpoint, pattern in ROUTES.items():
        if match := re.fullmatch(pattern, f"{method} {path}"):
            return endpoint, int(match[1]) if match.groups() else None
    return None, None


class Api:
    def __init__(self, market):
        self.auth = Auth(market)
        self._market = market
        self._settings = market.settings
        self.limits = Limits(market.settings)
        self._listing = Listing(market)
        self._log_files = {}

    def answer(self, request):
        endpoint, target_id = route(request.method, request.path)
        if not endpoint:
            return Reply(404, "404 Not Found")
        with self._market.lock:
            try:
                if refusal := self.limits.refusal(request):
                    return refusal
                self.auth.check(request, target_id)
                if request.method in ("POST", "PUT") and not _has_json_object(request):
                    raise invalid("the body must be a JSON object, sent as application/json")
                arguments = [] if target_id is None else [target_id]
                result = getattr(self, endpoint)(request, *arguments)
            except Refusal as refusal:
                return refusal.reply
        return result if isinstance(result, Reply) else Reply(200, result)

    def search(self, request):
        return self._search(request.body, self._settings.search_cap)

    def new_search(self, request):
        return self._search(request.body.get("q"), self._settings.new_search_cap)

    def gpu_names(self, request):
        names = {offer.fields["gpu_name"] for offer in self._market.offers.values()}
        return {"success": True, "gpu_names": sorted(names - {None})}

    def create(self, request, offer_id):
        terms = rental.parse(request.body, self._settings.onstart_limit)
        if request.body.get("vm") and not self._market.account_keys:
            raise Refusal(400, "no_ssh_key_for_vm", "A VM needs an SSH key on the account.")
        if self._market.credit() <= 0:
            raise Refusal(400, "insufficient_credit", "Your account lacks credit.")
        offer = self._market.offers.get(offer_id)
        if offer not in self._market.on_offer() or offer.behaviour.gone:
            message = f"error 404/3603: no_such_ask Offer {offer_id} is not available."
            raise Refusal(404, "invalid_args", message, ask_id=offer_id)
        if offer.fields["resource_type"] == "disk":
            raise invalid(f"offer {offer_id} is for storage only")
        too_low = terms.bid is not None and terms.bid < offer.floor
        cancellable = offer.behaviour.unavailable or (
            too_low and self._settings.low_bid_honours_cancel_unavail
        )
        if cancellable and terms.cancel_unavail:
            message = f"error 410/3907: no_such_ask Offer {offer_id} cannot start now."
            raise Refusal(self._settings.unavailable_status, "no_such_ask", message)

        instance = self._market.new_instance(offer, terms)
        self._listing.note_create(instance)
        instance.outbid = too_low
        if terms.start and not too_low and not offer.behaviour.unavailable:
            instance.start()
        return Reply(
            self._settings.low_bid_status if too_low else 200,
            {
                "success": not too_low,
                "new_contract": instance.id,
                "instance_api_key": instance.api_key,
            },
        )

    def list(self, request):
        return self._listing.page(request.query)

    def list_v0(self, request):
        if self._settings.v0_listing_retired:
            raise Refusal(410, "deprecated_endpoint", "Use /api/v1/instances/ instead.")
        rows = self._listing.everything()
        return {"instances_found": len(rows), "instances": rows}

    def show(self, request, instance_id):
        instance = self._live(instance_id)
        if not instance:
            return {"instances": None}
        row = instance.row()
        if self._settings.show_ports_as_numbers and row.get("ports"):
            row["ports"] = [port.inside for port in instance.placement.mappings]
        return {"instances": [row] if self._settings.show_as_array else row}

    def destroy(self, request, instance_id):
        instance = self._find(instance_id, self._settings.gone_error)
        self._listing.note_destroy(instance)
        instance.destroy()
        return SUCCESS

    def destroy_many(self, request):
        for instance_id in _ids(request, "instance_ids"):
            if self._live(instance_id):
                self.destroy(request, instance_id)
        return SUCCESS

    def manage(self, request, instance_id):
        instance = self._find(instance_id)
        state, label = request.body.get("state"), request.body.get("label")
        if state not in (None, "running", "stopped") or (state is None and label is None):
            raise invalid("give a label, or a state of running or stopped")
        if label is not None:
            if len(str(label)) > 1024:
                raise Refusal(400, "label_too_long", "A label may have 1024 characters at most.")
            instance.update(label=str(label))
        if state == "stopped":
            instance.stop()
        elif state == "running" and instance.intended_status != "running":
            if instance.outbid or instance.offer.behaviour.unavailable:
                message = "The resources are unavailable at present, state change queued."
                raise Refusal(200, "resources_unavailable", message)
            instance.start()
        return SUCCESS

    def manage_many(self, request):
        for instance_id in _ids(request, "ids"):
            self.manage(request, instance_id)
        return SUCCESS

    def change_bid(self, request, instance_id):
        instance = self._find(instance_id)
        if instance.bid is None:
            raise invalid("an on-demand instance has no bid")
        price = request.body.get("price")
        winning = max(instance.offer.floor, instance.bid) + 0.001
        price = winning if price is None else number(price, "price")
        if not 0.001 <= price <= 32 * (instance.offer.fields["num_gpus"] or 1):
            raise invalid("price must be between 0.001 and 32 for each GPU")
        raised = price > instance.bid
        instance.update(bid=price)
        if price < instance.offer.floor:
            if instance.intended_status == "running":
                instance.preempt()
        elif raised and instance.outbid and not instance.offer.behaviour.unavailable:
            instance.start()
        return SUCCESS

    def attach_key(self, request, instance_id):
        instance = self._find(instance_id)
        key = _public_key(request)
        if key in instance.ssh_keys:
            return {"success": False, "msg": "SSH key already associated with instance."}
        instance.attach(key)
        return SUCCESS

    def request_logs(self, request, instance_id):
        container = self._find(instance_id).container
        lines = container.log().splitlines(keepends=True) if container else []
        lines = [line for line in lines if request.body.get("filter", "") in line]
        tail = int(number(request.body.get("tail", 1000), "tail"))
        file_id = secrets.randbits(48)
        # As with an upload to a bucket, the first look comes too early.
        self._log_files[file_id] = iter([Reply(403, "AccessDenied")]), "".join(lines[-tail:])
        url = f"http://{request.headers['host']}/logs/{file_id}.log"
        return {"success": True, "result_url": url}

    def log_file(self, request, file_id):
        if file_id not in self._log_files:
            return Reply(404, "NoSuchKey")
        early_replies, text = self._log_files[file_id]
        return next(early_replies, text)

    def account_keys(self, request):
        field = self._settings.account_key_field
        return [{"id": n, field: key} for n, key in enumerate(self._market.account_keys, 1)]

    def add_account_key(self, request):
        if self._settings.team_key:
            raise Refusal(400, "team_ssh_keys_not_supported", "A team cannot hold SSH keys.")
        key = _public_key(request)
        self._market.account_keys.append(key)
        if self._settings.account_keys_reach_existing_instances:
            for instance in self._market.live():
                instance.attach(key)
        return {"success": True, "key": self.account_keys(request)[-1]}

    def user(self, request):
        user = {"id": 7001, "email": "renter@example.com", "is_team": self._settings.team_key}
        user |= {"balance": 0, self._settings.credit_field: self._market.credit()}
        if self._settings.user_reply_has_api_key:
            user["api_key"] = self.auth.api_key
        return user

    def two_factor_login(self, request):
        if str(request.body.get("code")) != TWO_FACTOR_CODE:
            raise Refusal(400, "2fa_verification_failed", "The code is wrong.")
        return {"success": True, "session_key": self.auth.new_session_key()}

    def _search(self, body, cap):
        on_offer = self._market.on_offer()
        rows = offers.search(on_offer, body, cap, self._settings.ignore_filters)
        self.limits.rows_found += len(rows)
        return {"offers": rows}

    def _live(self, instance_id):
        instance = self._market.instances.get(instance_id)
        return None if instance is None or instance.destroyed else instance

    def _find(self, instance_id, code="no_such_instance"):
        if instance := self._live(instance_id):
            return instance
        raise Refusal(404, code, f"Instance {instance_id} not found.")


def _has_json_object(request):
    is_json = request.headers.get("content-type", "").startswith("application/json")
    return is_json and isinstance(request.body, dict)


def _ids(request, name):
    ids = request.body.get(name) if isinstance(request.body, dict) else None
    if not isinstance(ids, list):
        raise invalid(f"{name} must be a list")
    return [int(number(one, name)) for one in ids]


def _public_key(request):
    key = request.body.get("ssh_key")
    if not isinstance(key, str) or not re.fullmatch(r"(ssh|ecdsa|sk)-\S+ \S+.*", key.strip()):
        raise invalid("ssh_key is not a public key")
    return key.strip()
