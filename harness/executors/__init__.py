"""Where the fits and cells of a plan are worked on: here, in parallel, or on a cluster."""
