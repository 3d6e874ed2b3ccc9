"""The SQLite model database: its schema, the stored model and the recorded history."""
