"""Running a model by a route. The probes and the public calls share this code, so what is probed is what runs."""
