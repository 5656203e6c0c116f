"""Methods that edit the last matrix of some MLPs. An edit is kept as a low-rank adapter."""
