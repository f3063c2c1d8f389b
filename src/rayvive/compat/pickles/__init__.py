"""Reading and writing pickles that hold the functions of an old Python."""
