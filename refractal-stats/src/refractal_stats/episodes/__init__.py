"""From stored rows to checked, paired outcomes."""
