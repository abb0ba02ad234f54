"""For each problem id, what it means and how to fix it. Modules named with an underscore hold no recipe."""

HOLDS = "recipes"  # So a healthy check imports none of them.
