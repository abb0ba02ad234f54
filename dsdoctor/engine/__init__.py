"""From facts to a verdict. `verdict.judge` is the entry point."""
