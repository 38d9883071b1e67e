"""`save` and `load`: the file, the form in which a class is stored, and the migrations of older files."""
