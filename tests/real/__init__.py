"""What starts real programs for the tests, and the namespaces that hold them."""
