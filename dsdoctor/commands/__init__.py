"""The library behind each command, under the command's name."""
