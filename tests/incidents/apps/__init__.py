"""The applications that the scenes run. Each is copied to the stage and stands alone."""
