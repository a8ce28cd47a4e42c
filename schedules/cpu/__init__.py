"""The schedule templates for CPUs."""
