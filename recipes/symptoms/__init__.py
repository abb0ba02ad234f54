"""How each problem shows in a log, in the words of the programs that print it. One module per area."""

HOLDS = "symptoms"
