"""These modules hold what every layer needs: files, text, messages, limits and timing."""
