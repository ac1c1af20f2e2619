"""Tools: from a user's functions to what a model is offered, and from its calls to their answers.

`Toolbox` is public, for a placement's server to run a toolset just as this process would.
"""

from rollcage.tools.toolbox import Toolbox

__all__ = ["Toolbox"]
