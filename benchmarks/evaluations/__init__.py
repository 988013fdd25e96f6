"""Evaluations of accuracy. Each `main` writes one file in data/, which a chapter or the manual cites."""
