"""The public calls. Each checks its input, asks the probes, and takes the route that they found."""
