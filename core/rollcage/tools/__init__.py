"""Tools: from a user's functions to what a model is offered, and from its calls to their answers."""
