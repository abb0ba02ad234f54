"""All that alters a machine, and what makes it undoable."""
