"""What happens inside one of a worker's processes."""
