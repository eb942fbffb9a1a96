"""Users' data: turned into arrays without copies, checked, and cut into batches."""
