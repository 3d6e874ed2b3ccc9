"""One Click function per command."""
