"""The `.lccd` language: parsing, validation, and flattening to one component."""
