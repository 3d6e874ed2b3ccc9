"""Table records as text, HTML and CSV."""
