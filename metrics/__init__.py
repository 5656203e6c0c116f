"""The built-in metrics. Each asks the engine for per-item rows, then scores the rows."""
