"""Ray's turn is in platforms/test_ray.py, beside the other tests that share its cluster."""

import pytest

from support.provider_suite import EveryJobProvider, EveryMachineProvider
from support.rigs import aws, kubernetes, oci, runpod, slurm, vast, vertex


def rig_of(module):
    @pytest.fixture
    def rig(self, dtrain, namespaces):
        with module.Rig(dtrain) as rig:
            yield rig

    return rig


class TestVast(EveryMachineProvider):
    rig = rig_of(vast)


class TestRunPod(EveryMachineProvider):
    rig = rig_of(runpod)


class TestAws(EveryMachineProvider):
    rig = rig_of(aws)


class TestSlurm(EveryJobProvider):
    rig = rig_of(slurm)


class TestVertex(EveryJobProvider):
    rig = rig_of(vertex)


class TestOci(EveryJobProvider):
    rig = rig_of(oci)


@pytest.mark.xdist_group("kubernetes")
class TestKubernetes(EveryJobProvider):
    @pytest.fixture
    def rig(self, dtrain, control_plane):
        with kubernetes.Rig(dtrain, control_plane) as rig:
            yield rig
