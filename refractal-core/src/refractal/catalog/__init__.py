"""Reading the five YAML files, and the hashes that identify what they describe."""
