"""Pure functions from facts to findings, one module per area. Modules named with an underscore hold no check."""
