"""Helpers that know nothing of MR sequences: types, validation, messages, storage and linear algebra."""
