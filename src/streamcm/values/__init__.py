"""What a label, a segment value, an id, a number and a time are, whichever way they come in."""
