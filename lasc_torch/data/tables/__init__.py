"""Tables: one reader, and what the columns of each kind of table mean."""
