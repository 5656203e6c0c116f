"""The work behind each command other than `run`. The Python API and the command line call it."""
