"""The search for schedules: candidates, measurement and the schedule database."""
