"""A whole run: finding the tasks, choosing which to play, playing them and writing them down."""
