"""The upgrade test: the current code opens a home that the baseline release created.

Both versions run as processes and are driven only through their CLI and HTTP API. Nothing here
imports `placet` or `support`, so the test does not depend on the layout of the source tree.
"""
