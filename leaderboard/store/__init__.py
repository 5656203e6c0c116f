"""The results folder: what it holds, its versions, and the migration of older records."""
