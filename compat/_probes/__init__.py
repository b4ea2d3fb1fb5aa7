"""What this installation, or one model class, really does. Each fact is measured once, on first use."""
