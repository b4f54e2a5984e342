"""The forms that a matrix of rows can take."""
