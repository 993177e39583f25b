"""The job API, and what makes its jobs durable."""
