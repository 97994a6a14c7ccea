"""The reasons why the view of a completed job omits its output."""

from ..core.records import Code
from .state import Job


class OutputOmission(Code):
    ERASED = "content-erased"
    LOST = "output-lost"
    ELSEWHERE = "content-elsewhere"
    NOT_THE_SUBMITTER = "not-the-submitter"

    @property
    def is_permanent(self) -> bool:
        """Whether no key on any host can read the output."""
        return self in (OutputOmission.ERASED, OutputOmission.LOST)


def describe_omission(omission: OutputOmission, job: Job) -> str:
    match omission:
        case OutputOmission.ERASED:
            return (
                "Its output was erased, by `jobs.retention` or `placet jobs erase`. "
                "Submit the prompt again for a new one."
            )
        case OutputOmission.LOST:
            return (
                "Its output is missing from the content store, and no erasure is recorded. "
                "See server.log on its host, and submit the prompt again for a new one."
            )
        case OutputOmission.ELSEWHERE:
            return f"Its output can be read only on its host, {job.host}."
        case OutputOmission.NOT_THE_SUBMITTER:
            return "Its output can be read only with the key that submitted it, or an admin key."
