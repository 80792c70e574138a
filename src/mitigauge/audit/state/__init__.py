"""Reading the state of a node from text that was saved or pasted from it."""
