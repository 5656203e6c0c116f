"""Find plugins, load their files, and hash their code."""
