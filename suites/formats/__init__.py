"""Readers of file formats, such as CSV, Excel and Parquet. They know nothing of any benchmark."""
