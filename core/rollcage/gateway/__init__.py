"""Every model call passes through here: limits apply, the model is called, and the turn is recorded."""
