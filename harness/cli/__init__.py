"""The command line. Each file declares the flags of some commands, and calls the Python API."""
