"""A report as HTML, for the dashboard and for `--report`."""
