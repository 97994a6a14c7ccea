"""The default suite, used unless a policy names another."""

from ..suite import Suite
from . import architecture, data_sensitive, implementation, mechanical, security


def build_standard_suite() -> Suite:
    modules = (mechanical, implementation, architecture, security, data_sensitive)
    return Suite(
        name="standard",
        version="1",
        description="Generated tasks for all five categories, each with one checkable answer.",
        tasks=tuple(task for module in modules for task in module.generate_tasks()),
    )
