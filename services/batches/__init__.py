"""Running a job for each row of a batch."""
