"""The frozen types that describe a job. Planning makes them, and they hold all that is needed to run it anywhere."""
