"""The wiring behind each command, callable from Python."""
