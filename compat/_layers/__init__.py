"""The parts of a model, for code that works inside one."""
