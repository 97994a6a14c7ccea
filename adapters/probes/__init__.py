"""Hardware and operating system measurements."""
