"""This package renders a report as HTML, for the dashboard and for `--report`.

Both use these templates, which need only the report. So the two cannot drift, and the thin client
can write the file.
"""
