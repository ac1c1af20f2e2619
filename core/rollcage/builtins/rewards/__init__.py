"""Rewards that compare the last reply with a task's `answer` field."""
