"""The capacity report: its public shape, how it is put together, and the forms in which it is printed."""
