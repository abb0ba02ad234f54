"""`explain`: from a log's bytes to excerpts, lines, matches, sightings of symptoms, and one cause."""
