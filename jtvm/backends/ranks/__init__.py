"""The processes of an MPI job, and how buffers travel between them."""
