"""From a job to a plan to code."""
