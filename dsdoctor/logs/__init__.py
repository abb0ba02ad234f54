"""Finds the cause in a log. Its bytes become excerpts, then lines, matches, sightings of symptoms, and findings."""
