"""The built-in methods. Each is registered like any plugin, by an entry point."""
