"""Result data and the metric registry."""
