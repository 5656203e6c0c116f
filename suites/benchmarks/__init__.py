"""One reader for each benchmark, which turns its files into items. A new benchmark gets a file."""
