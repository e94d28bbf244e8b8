"""A launched job on the vast double, as its user and the market see it."""

import shutil

from support import EXAMPLE, REPOSITORY, final_weights, leave_order, pytorch_python, wait_for


def offer_machines(vast, count, **offer):
    for _ in range(count):
        vast.add_offer(**{"min_bid": 0.15, **offer})


def copy_example(dtrain):
    """With paced.py, which runs it slowly."""
    shutil.copytree(EXAMPLE, dtrain.project, dirs_exist_ok=True)
    shutil.copy(REPOSITORY / "tests/workers/paced.py", dtrain.project)


def undisturbed_weights(dtrain, ranks, training):
    calm = dtrain.sibling("calm")
    calm.env["PYTHON_EXEC"] = str(pytorch_python())
    script = ["--script", EXAMPLE / "train.py", "--", *training]
    return final_weights(calm("launch", "--provider", "local", "-n", ranks, *script).stdout, ranks)


def order(machine, what):
    leave_order(machine.host.path("/workspace"), what)


class Run:
    def __init__(self, dtrain, vast):
        self.dtrain = dtrain
        self.vast = vast
        self.process = None

    def launch(self, nodes, *flags, offers=8, script=()):
        """Start the counter, and wait for its first checkpoint."""
        offer_machines(self.vast, offers)
        counter = self.dtrain.counter(*script)
        self.process = self.dtrain.start("launch", "-n", nodes, "--spot", *flags, *counter)
        self.process.wait_to_say("committed checkpoint")

    def supervise_elsewhere(self):
        """Return another laptop with the same keys, and its supervisor."""
        other = self.dtrain.sibling("other")
        shutil.copytree(self.dtrain.folder / ".ssh", other.folder / ".ssh")
        other.env.update(self.vast.env)
        other.enter = self.vast.enter
        self.dtrain.background.append(other.start("supervise", "--output", "out"))
        return other, self.dtrain.background[-1]

    def delete(self, machine):
        """As the provider might, with its disk."""
        self.vast.call("DELETE", f"/api/v0/instances/{machine.id}/")

    def machine(self, slot):
        """The latest that was rented for it."""
        return [one for one in self.vast.live() if one.label.split(":")[2] == str(slot)][-1]

    def wait_for_copy(self):
        """Return a step that the laptop holds."""
        contents = self.dtrain.home / "clusters/default/run/checkpoints/contents"

        def held():
            try:
                return [int(path.read_text().split()[2]) for path in contents.glob("*")]
            except (OSError, IndexError):
                return []

        return min(wait_for(held, "a checkpoint on the laptop"))

    def wait_for_whole_copy(self):
        """Of any script's checkpoint. The laptop begins a second copy once the first is done."""
        folder = self.dtrain.home / "clusters/default/run/checkpoints/versions"
        seen = set()

        def has_begun_two():
            seen.update(folder.glob("[0-9]*-??????????"))
            return len(seen) > 1

        wait_for(has_begun_two, "a whole checkpoint on the laptop")

    def wait_for_starts(self, times):
        """Return the steps at which workers have started."""
        return [int(step) for step in self.process.wait_to_say(r"starts at (\d+)", times)]

    def finish(self, how="finish"):
        """Let the script end. Return all that was said, once nothing bills."""
        for machine in self.vast.live():
            order(machine, how)
        said = self.process.finish()
        assert not self.vast.ledger.open()
        return said
