"""The parts of the soak test: its job, the faults, and what is checked."""
