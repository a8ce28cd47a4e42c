"""The tuner: which schedule a kernel runs with, and the search for a faster one."""
