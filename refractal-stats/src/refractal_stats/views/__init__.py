"""A comparison as tables, and those for a terminal, Markdown and JUnit."""
