"""Starts dtrain's hooks in a worker.

Python runs this at its start, because the agent has put this folder first on PYTHONPATH. It takes
the folder off again, so that the script sees the path that it would have had.
"""

import os
import sys

import dtrain_hooks


def leave_the_path() -> None:
    own = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != own]
    sys.path_importer_cache.pop(own, None)
    if dtrain_hooks.IS_LOW_TRAFFIC:  # the process that trains may be a child of this one
        return
    given = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
    others = [folder for folder in given if os.path.abspath(folder) != own]
    if others or len(given) > 1:  # the agent names the folder twice in place of an empty value
        os.environ["PYTHONPATH"] = os.pathsep.join(others)


leave_the_path()
# The project's root comes last, so that it hides no installed package.
for folder in filter(None, os.environ.get("DTRAIN_PYTHON_FOLDERS", "").split(":")):
    sys.path.append(os.path.normpath(folder))
dtrain_hooks.install()
# The installation's own, which this one hid. Python expects the ImportError if there is none.
del sys.modules["sitecustomize"]
import sitecustomize  # noqa: E402, F401
