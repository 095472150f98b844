"""Taking a checkpoint's code as it is: which files it loads, and what state it keeps."""
