"""Public benchmarks as Rollcage tasksets."""
