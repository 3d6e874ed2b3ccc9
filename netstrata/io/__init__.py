"""Readers, validation and writers of studies."""
