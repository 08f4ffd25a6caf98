"""HSIC and the tests of independence between whole variables."""
