"""HumanEval (Chen et al., 2021), from github.com/openai/human-eval."""
