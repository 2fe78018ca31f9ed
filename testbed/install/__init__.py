"""Installs Headrace in each way that the manual gives, and runs a job with the result."""
