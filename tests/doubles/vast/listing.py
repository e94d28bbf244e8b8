"""The instance list: filters, pages, and lag behind creates and destroys."""

import collections
import json
import secrets

from doubles.vast import query
from doubles.vast.wire import Refusal, invalid, number

FILTERABLE = {"id", "label", "actual_status", "gpu_name", "machine_id", "verification"}


class Listing:
    def __init__(self, market):
        self._market = market
        self._count = 0  # A listing is one first page and the pages that follow it.
        self._hidden_through = {}
        self._shown_through = {}
        self._last_row_by_token = {}

    def note_create(self, instance):
        if lag := self._market.settings.create_lag:
            self._hidden_through[instance.id] = self._count + lag

    def note_destroy(self, instance):
        if lag := self._market.settings.destroy_lag:
            self._shown_through[instance.id] = (self._count + lag, instance.row())

    def everything(self):
        self._count += 1
        return self._rows()

    def page(self, parameters):
        filters = _json_parameter(parameters, "select_filters", dict)
        query.check_filters(filters)
        if unknown := filters.keys() - FILTERABLE:
            raise invalid(f"cannot filter on {sorted(unknown)}")
        columns = _json_parameter(parameters, "select_cols", list)
        order = _order(parameters)
        limit = int(number(parameters.get("limit", 25), "limit"))
        limit = min(limit if limit > 0 else 5, self._market.settings.page_size)
        token = parameters.get("after_token")
        if token is not None and token not in self._last_row_by_token:
            raise Refusal(400, "invalid_token", "after_token is not valid")

        rows = self._rows() if token else self.everything()
        matching = [row for row in rows if query.matches(row, filters)]
        remaining = _after(matching, self._last_row_by_token.get(token), order)
        page = remaining[:limit]
        next_token = self._new_token(page[-1]) if len(remaining) > limit else None
        if columns and columns != ["*"]:
            page = [{column: row.get(column) for column in columns} for row in page]
        return {
            "success": True,
            "instances": page,
            "instances_found": len(page),
            "total_instances": len(matching),
            "label_counts": collections.Counter(row["label"] or "" for row in matching),
            "next_token": next_token,
        }

    def _rows(self):
        rows = [instance.row() for instance in self._market.live()]
        rows += [row for through, row in self._shown_through.values() if self._count <= through]
        return [row for row in rows if self._count > self._hidden_through.get(row["id"], -1)]

    def _new_token(self, last_row):
        # Like base64, it does not survive a client that forgets to percent-encode it.
        token = f"{secrets.token_hex(6)}+{secrets.token_hex(6)}/=="
        self._last_row_by_token[token] = last_row
        return token


def _after(rows, last_row, order):
    """The rows that sort after `last_row`, which may itself have gone since."""
    if last_row is None:
        return query.ordered(rows, order)
    rows = query.ordered([last_row, *(row for row in rows if row["id"] != last_row["id"])], order)
    return rows[rows.index(last_row) + 1 :]


def _order(parameters):
    terms = _json_parameter(parameters, "order_by", list)
    if not all(isinstance(term, dict) and "col" in term for term in terms):
        raise invalid("order_by must be a list of {col, dir}")
    return [*((term["col"], term.get("dir", "asc")) for term in terms), ("id", "asc")]


def _json_parameter(parameters, name, kind):
    try:
        value = json.loads(parameters[name]) if name in parameters else kind()
    except ValueError:
        value = None
    if not isinstance(value, kind):
        raise invalid(f"{name} is not valid")
    return value
