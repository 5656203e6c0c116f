"""The base class of metrics, and what several of them share."""
