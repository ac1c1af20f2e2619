"""What task authors write: tasks, tasksets, toolsets, and the decorators that mark their functions."""
