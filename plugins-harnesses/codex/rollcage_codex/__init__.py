"""Codex as a Rollcage harness."""
