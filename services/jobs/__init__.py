"""Running a job, from submission to erasure."""
