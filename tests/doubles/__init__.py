"""Imitations of the services, devices and programs that the tests cannot have."""
