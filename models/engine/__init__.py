"""The engine, through which a metric asks a model."""
