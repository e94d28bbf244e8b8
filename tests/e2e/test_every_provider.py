"""Ray's turn is in test_ray.py, beside the other tests that share its cluster."""

import pytest

from provider_suite import EveryJobProvider
from rigs import oci, slurm, vertex


def rig_of(module):
    @pytest.fixture
    def rig(self, dtrain, namespaces):
        with module.Rig(dtrain) as rig:
            yield rig

    return rig


class TestSlurm(EveryJobProvider):
    rig = rig_of(slurm)


class TestVertex(EveryJobProvider):
    rig = rig_of(vertex)


class TestOci(EveryJobProvider):
    rig = rig_of(oci)
