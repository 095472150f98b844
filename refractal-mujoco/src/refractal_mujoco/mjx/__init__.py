"""The engine `mjx`. MuJoCo prepares each world on the host, and MJX steps them all at once."""
