"""How a scene fails."""


class SceneError(Exception):
    """The scene could not be staged, or did not show what it should."""
