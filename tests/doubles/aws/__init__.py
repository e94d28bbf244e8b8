"""AWS: real moto with its signature checks on, behind a front that adds what moto lacks."""

from doubles.aws.front import FakeAws

__all__ = ["FakeAws"]
