"""Design studies: edits, comparisons, growth, failures and sizing."""
