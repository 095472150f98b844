"""One module for each command. It parses, calls one library function and prints."""
