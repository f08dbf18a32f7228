"""Reports. Each is a function of the finished results."""
