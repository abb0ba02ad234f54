"""`explain`: from a log's bytes to excerpts, lines, sightings of symptoms, and one cause."""
