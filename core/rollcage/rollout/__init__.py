"""Playing an episode: the env, its agents' rollouts, and their scoring."""
