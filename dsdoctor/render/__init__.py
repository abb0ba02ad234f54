"""One module per `--format`, each with `write(report, stream, verbose)`."""
