"""This package serves the job API, and makes its jobs durable."""
