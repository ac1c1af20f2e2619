"""Claude Code as a Rollcage harness."""
