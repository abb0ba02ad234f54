"""The tools that compile ops."""
