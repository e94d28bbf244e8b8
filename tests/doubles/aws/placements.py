"""Placement groups, which moto lacks."""

from doubles.web import Reply


def reply(call, body=""):
    return Reply(200, f"<{call.action}Response>{body}</{call.action}Response>".encode())


class Placements:
    def __init__(self, aws):
        self.tags = {}  # by group
        self.room = None  # or how many instances each holds
        self._aws = aws
        self.actions = {
            "CreatePlacementGroup": self._create,
            "DescribePlacementGroups": self._describe,
            "DeletePlacementGroup": self._delete,
        }

    def members(self, name):
        return [one for one in self._aws.alive() if one.fields.get("Placement.GroupName") == name]

    def refusal(self, call, zone):
        """To a RunInstances, or None."""
        if not (name := call.fields.get("Placement.GroupName")):
            return None
        if name not in self.tags:
            return call.refusal(400, "InvalidPlacementGroup.Unknown", f"'{name}' is unknown")
        assert all(one.zone == zone for one in self.members(name))
        if self.room is not None and len(self.members(name)) >= self.room:
            return call.refusal(500, "InsufficientInstanceCapacity", "Not in this placement group")
        return None

    def _create(self, call):
        assert call.fields["Strategy"] == "cluster"
        if (name := call.fields["GroupName"]) in self.tags:
            return call.refusal(400, "InvalidPlacementGroup.Duplicate", f"'{name}' already exists")
        self.tags[name] = dict([call.values("TagSpecification.1.Tag.")])
        return reply(call)

    def _describe(self, call):
        def tag_set(tags):
            return "".join(
                f"<item><key>{k}</key><value>{v}</value></item>" for k, v in tags.items()
            )

        items = "".join(
            f"<item><groupName>{name}</groupName><tagSet>{tag_set(tags)}</tagSet></item>"
            for name, tags in self.tags.items()
        )
        return reply(call, f"<placementGroupSet>{items}</placementGroupSet>")

    def _delete(self, call):
        if self.members(name := call.fields["GroupName"]):
            return call.refusal(400, "InvalidPlacementGroup.InUse", f"'{name}' is in use")
        del self.tags[name]
        return reply(call)
