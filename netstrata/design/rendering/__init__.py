"""Tables and summaries of design studies. The functions take data, not result objects."""
