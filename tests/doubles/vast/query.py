"""The filters and ordering that offer search and the instance list share."""

import operator

from doubles.vast.wire import invalid, number

COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
OPERATORS = {"eq", "neq", "in", "notin", *COMPARISONS}


def check_filters(filters):
    if not isinstance(filters, dict):
        raise invalid("filters must be an object")
    for column, terms in filters.items():
        if not isinstance(terms, dict) or not terms.keys() <= OPERATORS:
            raise invalid(f"bad filter on {column}: {terms!r}")
        if not all(isinstance(terms.get(name, []), list) for name in ("in", "notin")):
            raise invalid(f"in and notin need a list on {column}")


def matches(row, filters):
    return all(
        _holds(column, row.get(column), name, wanted)
        for column, terms in filters.items()
        for name, wanted in terms.items()
    )


def ordered(rows, order):
    """Sort by (column, direction) pairs, with nulls last."""
    for column, direction in reversed(order):
        if direction not in ("asc", "desc"):
            raise invalid(f"bad sort direction {direction!r}")
        known = [row for row in rows if row.get(column) is not None]
        known.sort(key=operator.itemgetter(column), reverse=direction == "desc")
        rows = known + [row for row in rows if row.get(column) is None]
    return rows


def _holds(column, actual, name, wanted):
    if name in ("in", "notin"):
        return any(_holds(column, actual, "eq", one) for one in wanted) == (name == "in")
    if actual is not None and wanted is not None:
        if isinstance(actual, str):
            wanted = str(wanted)
        elif not isinstance(wanted, bool):
            wanted = number(wanted, column)
    if name in ("eq", "neq"):
        return (actual == wanted) == (name == "eq")
    return actual is not None and wanted is not None and COMPARISONS[name](actual, wanted)
