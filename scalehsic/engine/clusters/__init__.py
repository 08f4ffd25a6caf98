"""Workers in other processes: where they come from, and running blocks on them through Dask."""
